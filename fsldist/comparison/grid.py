"""A study on one data set: the runs that it needs, each once, and the rows of its table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fsldist.common.errors import UserError, unknown
from fsldist.common.storage import Location
from fsldist.comparison.contest import Contender
from fsldist.comparison.study import Study, StudyRow
from fsldist.data.cards import benchmark_names, load_card
from fsldist.data.manifest import Dataset
from fsldist.data.protocols import sampler_of
from fsldist.data.sampling import EpisodeSampler
from fsldist.data.seen import TrainingClasses, copies_within, how_to_leave_out, images_of
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.provenance import Provenance
from fsldist.runs.checkpoints import is_finished
from fsldist.runs.run import Run
from fsldist.settings.recipe import Recipe
from fsldist.training.experiment import Experiment
from fsldist.training.recipes import method_of
from fsldist.training.start import Start, Teacher, usual_network


@dataclass(frozen=True)
class Grid:
    study: Study
    recipes: dict[str, Recipe]
    """What the rows change, by command."""
    recipe_names: dict[str, str]
    data: Dataset
    scored_data: Dataset
    seeds: int
    folder: Location
    """Runs are named by what they train, so rows and studies that share this folder share them."""
    init: Provenance | None = None
    """What the rows with no pretraining of their own start from."""
    init_network: str | None = None
    teacher: Teacher | None = None
    """Of the rows with no pretraining of their own."""

    def _cells(self) -> Iterator[tuple[StudyRow, int]]:
        # The variable protocol has one column, so episodic training takes the first number of shots.
        is_variable = (self.study.protocol or self.recipes[self.study.command].protocol) == "variable"
        all_shots = self.study.shots[:1] if is_variable else self.study.shots
        return ((row, shots) for shots in all_shots for row in self.study.row)

    def _run_of(self, experiment: Experiment) -> Run:
        return Run(self.folder / experiment.folder_name(self.recipe_names[experiment.recipe.command]))

    def _pretraining(self, row: StudyRow, seed: int) -> Experiment:
        return Experiment.of(row.pretraining_recipe(self.recipes["pretrain"], seed), self.data)

    def _scored(self, row: StudyRow, shots: int, seed: int) -> Experiment:
        """seed: counted from the recipe's own. Until its pretraining is done, its start has no weights."""
        if not row.metatrain:
            return self._pretraining(row, seed)
        recipe = row.recipe(self.recipes[self.study.command], seed).for_a_test_at(shots)
        if not recipe.trained_head:
            return Experiment.of(recipe, self.data, teacher=self._teacher(row, recipe, seed))
        init, network, head = self.init, row.init_network or self.init_network, HeadChoice.of(recipe).name
        pools = recipe.pooled_blocks if "pooled_blocks" in row.train else None
        if row.pretrain is not None:
            first = self._pretraining(row, seed)
            network = network or usual_network(list(first.networks))
            if network not in first.networks:
                raise unknown("network", network, first.networks)
            if not is_finished(self._run_of(first)):
                start = Start(first.networks[network], TrainingClasses({}))
                return Experiment.of(recipe, self.data, start.with_pools(pools))
            init = Provenance(str(self._run_of(first).root), home=str(self.data.root))
        return Experiment.of(recipe, self.data, Start.of(init, network, head).with_pools(pools) if init else None)

    def _teacher(self, row: StudyRow, recipe: Recipe, seed: int) -> Teacher | None:
        if row.pretrain is None:
            return self.teacher
        if not method_of(recipe).needs_teacher:
            raise UserError(f'The row {row.name!r} has two stages, which needs distill or command = "metatrain".')
        first = self._pretraining(row, seed)
        run = self._run_of(first)
        return Teacher.of(Provenance(str(run.root)), self.data) if is_finished(run) else Teacher(first.networks)

    def pretraining_runs(self) -> dict[Run, Experiment]:
        """Those that must be finished before `scored_runs` is asked."""
        rows = [row for row in self.study.row if row.pretrain is not None]
        return {self._run_of(each): each for each in (self._pretraining(r, s) for r in rows for s in range(self.seeds))}

    def scored_runs(self) -> dict[Run, Experiment]:
        experiments = (self._scored(row, shots, seed) for row, shots in self._cells() for seed in range(self.seeds))
        return {self._run_of(each): each for each in experiments}

    def _sampler(self, recipe: Recipe, shots: int) -> EpisodeSampler:
        protocol = replace(recipe.val_protocol, shots=shots, name=self.study.protocol or recipe.protocol)
        return sampler_of(self.scored_data.split(self.study.split), protocol)

    def check(self) -> None:
        """Finds now what would otherwise fail when all is trained."""
        scored, trained_on = self.scored_data.split(self.study.split), self.data.split("train")
        if self.scored_data.fingerprint == self.data.fingerprint:
            seen = copies_within(self.data, scored)
        else:
            seen = TrainingClasses(trained_on.marked_classes, images_of(trained_on, with_looks=True)).seen_in(scored)
        if seen := seen or (self.init.training_classes().seen_in(scored) if self.init else []):
            raise UserError(
                f"{len(seen)} of the classes to be scored are training classes, {seen[0]!r} among them. "
                f"{how_to_leave_out(self.scored_data, seen)}"
            )
        for run, experiment in (self.pretraining_runs() | self.scored_runs()).items():
            experiment.record_in(run)
            experiment.check()
        for row, shots in self._cells():
            experiment = self._scored(row, shots, 0)
            fewest_shots = self._sampler(experiment.recipe, shots).shots
            if row.network not in (known := [*experiment.networks, "both"]):
                raise unknown("network", row.network, known)
            head, network = HeadChoice.of(experiment.recipe).changed(row.head), next(iter(experiment.networks.values()))
            head.check_on(network, self.data.description.size, fewest_shots)

    def contenders(self) -> list[Contender]:
        found = []
        for row, shots in self._cells():
            runs = (self._run_of(self._scored(row, shots, seed)) for seed in range(self.seeds))
            seeds = [Provenance(str(run.root), str(self.scored_data.root), home=str(self.data.root)) for run in runs]
            sampler = self._sampler(seeds[0].recipe, shots)
            more = {"reported": self._reported(row, sampler)}
            found.append(Contender(row.name, seeds, row.network, seeds[0].head(row.head), sampler, row.against, more))
        return found

    def _reported(self, row: StudyRow, sampler: EpisodeSampler) -> float | None:
        """Only beside the paper's own benchmark and kind of episode."""
        trained_on, scored_on = _benchmark(self.data), _benchmark(self.scored_data)
        is_usual = (sampler.protocol, sampler.ways, self.study.split) == ("fixed", 5, "test")
        is_alike = is_usual and scored_on == (self.study.test_data or trained_on)
        figures = row.reported.get(trained_on or "") if is_alike else None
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
