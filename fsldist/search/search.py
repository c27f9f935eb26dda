"""A search's folder: what it is a search of, and its trials, each of which is a run."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from fsldist.common.errors import UserError, check_format, listing
from fsldist.common.storage import Location
from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.runs.identity import differences
from fsldist.runs.results import VALIDATION, Result, load_results
from fsldist.runs.run import Run
from fsldist.search.space import Space, Values
from fsldist.settings.recipe import LENGTH_FIELDS, MetatrainRecipe, Recipe
from fsldist.training.experiment import Experiment
from fsldist.training.recipes import changed_recipe

FORMAT_VERSION = 1
# Trials must be scored alike.
FIXED_FIELDS = {
    "val_shots", "val_episodes", "validations", "validate_untrained", "test_ways", "test_shots", "test_queries",
    "test_episodes", "protocol",
}  # fmt: skip


@dataclass(frozen=True)
class Entry:
    """What `trials/NUMBER.json` holds."""

    number: int
    values: Values
    ended: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    best: Result | None
    """The trial's best checkpoint on val."""
    finished: bool
    """Whether it was trained to its end, and not stopped early."""

    @property
    def accuracy(self) -> float:
        return 100 * float(self.best.accuracies.mean()) if self.best else 0.0


def heads_for(trials: Sequence[Values], own: HeadChoice) -> list[HeadChoice]:
    """For a search that trains nothing. Where it names no head, that is the run's own or else the first of ours that
    has the settings."""
    names = set(trials[0]) - {"head"}
    if "head" in trials[0]:
        heads = [own.changed(str(values["head"])) for values in trials]
    else:
        candidates = [own, *(own.changed(name) for name in (MetatrainRecipe.head, *HEADS.reserved, *HEADS.shipped()))]
        heads = [next((head for head in candidates if all(map(head.takes, names))), own)] * len(trials)
    # A grid of several heads has settings that only some of them take. One that none takes is an error.
    taken = {name for name in names if "head" in trials[0] and any(head.takes(name) for head in heads)}
    return [
        head.changed(**{name: values[name] for name in names if head.takes(name) or name not in taken})
        for head, values in zip(heads, trials, strict=True)
    ]


def claim(root: Location, identity: dict[str, Any]) -> None:
    """Marks a new folder as this search's. An existing one must be this search's already."""
    file, identity = root / "search.json", json.loads(json.dumps(identity))
    if file.exists():
        stored = json.loads(file.read())
        check_format(file, stored.pop("format", None), FORMAT_VERSION)
        # A field that a later version adds is not in an older search.
        if changes := differences(stored, {key: identity.get(key) for key in stored}):
            raise UserError(f"{root} is another search:{listing(changes)}\nGive the same settings, or another --out.")
    elif root.names():
        raise UserError(f"{root} holds other files and is not a search. Choose another --out.")
    else:
        file.write(json.dumps({"format": FORMAT_VERSION, **identity}, indent=2).encode())


@dataclass(frozen=True)
class Search:
    space: Space
    base: Experiment
    steps: int | None
    """The length of a trial, where it is not the recipe's."""
    root: Location

    def recipe(self, values: Values) -> Recipe:
        return changed_recipe(self.base.recipe, values, "The search space")

    def experiment(self, values: Values) -> Experiment:
        trial = self.recipe(values)
        trial = replace(trial, test_episodes=0, validate_untrained=False, steps=self.steps or trial.steps)
        return Experiment.of(trial, self.base.data, self.base.start, self.base.teacher)

    def check(self) -> None:
        names = set(self.space.space)
        if fixed := sorted(FIXED_FIELDS & names):
            raise UserError(f"{', '.join(fixed)} cannot be searched: all trials are scored on the same val episodes.")
        if len({self.recipe(values).val_protocol for values in self.space.extremes()}) > 1:
            raise UserError(
                "All trials are scored on the same val episodes. To search the ways, shots or queries of episodic "
                "training, fix test_ways, test_shots or test_queries in the recipe."
            )
        if self.base.start and (fixed := sorted(names & set(self.base.start.shape))):
            raise UserError(f"{', '.join(fixed)} cannot be searched, as --init decides that.")
        if self.steps and set(LENGTH_FIELDS) & set(self.space.space):
            raise UserError("The space searches the length of a run, so --steps cannot set it.")
        if not self.base.recipe.validations:
            raise UserError("A search ranks its trials on val, so validations cannot be 0.")
        for values in self.space.extremes():
            self.experiment(values).check()

    def code(self) -> list[str]:
        """Hashes of the user's code that its trials run."""
        return sorted({code for values in self.space.extremes() for code in self.experiment(values).code.values()})

    def run(self, number: int) -> Run:
        return Run(self.root / "trials" / str(number))

    def trial(self, entry: Entry) -> tuple[Run, Experiment]:
        return self.run(entry.number), self.experiment(entry.values)

    def entries(self) -> dict[int, Entry]:
        files = (self.root / "trials" / name for name in (self.root / "trials").names() if name.endswith(".json"))
        return {entry.number: entry for entry in (Entry(**json.loads(file.read())) for file in files)}

    def save(self, entry: Entry) -> None:
        (self.root / "trials" / f"{entry.number}.json").write(json.dumps(asdict(entry)).encode())

    def outcome(self, entry: Entry) -> Outcome:
        run = self.run(entry.number)
        results = load_results(run, VALIDATION)
        best = max(reversed(results), key=lambda result: result.accuracies.mean(), default=None)
        return Outcome(entry, best, bool(results) and results[-1].conditions.step == run.record().recipe["steps"])
