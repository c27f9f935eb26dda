"""A study on one data set: the runs that it needs, each once, and the lines of its table."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from fsldist.common.errors import UserError, unknown
from fsldist.common.storage import Location
from fsldist.comparison.contest import Contender
from fsldist.comparison.study import Line, Study
from fsldist.data.cards import benchmark_names, load_card
from fsldist.data.manifest import Dataset
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.seen import TrainingClasses, copies_within, how_to_leave_out, images_of
from fsldist.runs.run import Run
from fsldist.training.config import Recipe
from fsldist.training.experiment import EPISODE_SEED, Experiment
from fsldist.training.trained import Trained


@dataclass(frozen=True)
class Grid:
    study: Study
    base: Recipe
    recipe_name: str
    data: Dataset
    scored_data: Dataset
    seeds: Sequence[int]
    folder: Location
    """Runs are named by what they train, so rows and studies that share this folder share them."""

    def _runs_of(self, line: Line, shots: int) -> dict[Run, Experiment]:
        experiments = [Experiment.of(line.recipe(self.base, shots, seed), self.data) for seed in self.seeds]
        return {Run(self.folder / each.folder_name(self.recipe_name)): each for each in experiments}

    @functools.cached_property
    def runs(self) -> dict[Run, Experiment]:
        needed = (self._runs_of(line, shots) for shots in self.study.shots for line in self.study.row)
        return {run: experiment for runs in needed for run, experiment in runs.items()}

    def _sampler(self, recipe: Recipe, shots: int) -> EpisodeSampler:
        split = self.scored_data.split(self.study.split)
        return EpisodeSampler(split, recipe.ways, shots, recipe.queries, EPISODE_SEED)

    def check(self) -> None:
        """Finds now what would otherwise fail when all is trained."""
        scored, trained_on = self.scored_data.split(self.study.split), self.data.split("train")
        if self.scored_data.fingerprint == self.data.fingerprint:
            seen = copies_within(self.data, scored)
        else:
            seen = TrainingClasses(trained_on.marked_classes, images_of(trained_on, with_looks=True)).seen_in(scored)
        if seen:
            raise UserError(
                f"{len(seen)} of the classes to be scored are training classes, {seen[0]!r} among them. "
                f"{how_to_leave_out(self.scored_data, seen)}"
            )
        for run, experiment in self.runs.items():
            experiment.record_in(run)
            experiment.check()
        for shots in self.study.shots:
            for line in self.study.row:
                experiment = next(iter(self._runs_of(line, shots).values()))
                self._sampler(experiment.recipe, shots)
                if line.network not in (known := [*experiment.networks, "both"]):
                    raise unknown("network", line.network, known)
                positions = next(iter(experiment.networks.values())).shape(self.data.description.size)[0]
                experiment.recipe.head_choice.changed(line.head).check(shots, positions)

    def contenders(self) -> list[Contender]:
        found = []
        for shots in self.study.shots:
            for line in self.study.row:
                seeds = [
                    Trained(str(run.root), str(self.scored_data.root), home=str(self.data.root))
                    for run in self._runs_of(line, shots)
                ]
                recipe = seeds[0].recipe
                head, sampler = recipe.head_choice.changed(line.head), self._sampler(recipe, shots)
                more = {"reported": self._reported(line, sampler)}
                found.append(Contender(line.name, seeds, line.network, head, sampler, line.against, more))
        return found

    def _reported(self, line: Line, sampler: EpisodeSampler) -> float | None:
        """Only beside the paper's own benchmark and kind of episode."""
        trained_on, scored_on = _benchmark(self.data), _benchmark(self.scored_data)
        is_alike = (sampler.ways, self.study.split) == (5, "test") and scored_on == (self.study.test_data or trained_on)
        figures = line.reported.get(trained_on or "") if is_alike else None
        return dict(zip((1, 5), figures, strict=True)).get(sampler.shots) if figures else None


def _benchmark(data: Dataset) -> str | None:
    """The name of the benchmark that the data is. A folder of photos may merely be called so."""
    name = data.description.name
    if name not in benchmark_names():
        return None
    card = load_card(name)
    is_whole = sum(map(len, data.splits.values())) == card.images
    sizes = {split.name: len(split.classes) for split in data.splits.values()}
    return name if is_whole and sizes == {split: len(names) for split, names in card.classes.items()} else None
