"""A search space, and the values of each of its trials."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, MinLen

from fsldist.common.errors import UserError, require
from fsldist.common.randomness import derived_seed, uniform
from fsldist.common.storage import shipped
from fsldist.settings.bounds import MAX_TRIALS, TrialCount
from fsldist.settings.checking import checked, named_file, read_toml

RANDOM_AT_FIRST = 5
Values = dict[str, Any]


@dataclass(frozen=True)
class Range:
    min: float
    max: float
    log: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        if not self.min < self.max or (self.log and self.min <= 0):
            raise ValueError("min must be below max and, with log, above 0")

    def at(self, share: float) -> float:
        low, high = (self.min - 0.5, self.max + 0.5) if self.whole else (self.min, self.max)
        return self.tidy(low * (high / low) ** share if self.log else low + share * (high - low))

    def tidy(self, value: float) -> float:
        """Three digits, so that a table shows what was trained."""
        value = min(max(round(value) if self.whole else float(f"{value:.3g}"), self.min), self.max)
        return int(value) if self.whole else value


@dataclass(frozen=True)
class Space:
    space: Annotated[dict[str, Any], MinLen(1)]
    """For each field, a list of its values or the table of a Range."""
    command: Literal["pretrain", "metatrain"] = "pretrain"
    search: Literal["grid", "random", "optuna"] = "grid"
    trials: TrialCount | None = None
    """None: the whole grid, or 20."""
    asha: bool = True
    seed: Annotated[int, Ge(0)] = 0

    def axes(self) -> dict[str, list[Any] | Range]:
        axes: dict[str, list[Any] | Range] = {}
        for name, given in self.space.items():
            if isinstance(given, dict) and self.search == "grid":
                raise UserError(
                    f'A grid needs a list of values for {name}. For a range, set search = "random" or "optuna".'
                )
            if not (given and isinstance(given, dict | list)):
                raise UserError(f"{name} needs a list of values, or a range such as {{ min = 0, max = 1 }}.")
            axes[name] = checked(Range, given, f"The range of {name}") if isinstance(given, dict) else given
        return axes

    def count(self) -> int:
        if self.search != "grid":
            return self.trials or 20
        size = math.prod(map(len, self.space.values()))
        if size > MAX_TRIALS and not self.trials:
            raise UserError(f"The grid has {size:,} trials, past the limit of {MAX_TRIALS:,}.")
        return min(size, self.trials or size)

    def extremes(self) -> list[Values]:
        """Each listed value and each end of a range, one field at a time: what can be checked beforehand."""
        ends = {n: [a.at(0), a.at(1)] if isinstance(a, Range) else a for n, a in self.axes().items()}
        first = {name: values[0] for name, values in ends.items()}
        return [first | {name: value} for name, values in ends.items() for value in values]

    def propose(self, number: int, scored: Sequence[tuple[Values, float]] = ()) -> Values:
        """The values of a trial: a function of its number and, for Optuna, of the scores so far."""
        axes = self.axes()
        if self.search == "grid":
            return dict(
                zip(axes, next(itertools.islice(itertools.product(*self.space.values()), number, None)), strict=True)
            )
        if self.search == "optuna" and len(scored) >= RANDOM_AT_FIRST:
            return self._ask_optuna(number, scored)
        draws = uniform(self.seed, "trial", number, len(axes)).tolist()
        return {
            name: axis.at(draw) if isinstance(axis, Range) else axis[int(draw * len(axis))]
            for (name, axis), draw in zip(axes.items(), draws, strict=True)
        }

    def _ask_optuna(self, number: int, scored: Sequence[tuple[Values, float]]) -> Values:
        """From a new study each time, so that a search resumes from its own files and no pickle."""
        import optuna
        from optuna import distributions as kinds

        def distribution(axis: list[Any] | Range) -> kinds.BaseDistribution:
            if not isinstance(axis, Range):  # By place: a value may be a list, which Optuna does not take.
                return kinds.CategoricalDistribution(range(len(axis)))
            if axis.whole:
                return kinds.IntDistribution(int(axis.min), int(axis.max), axis.log)
            return kinds.FloatDistribution(axis.min, axis.max, axis.log)

        axes = self.axes()
        distributions = {name: distribution(axis) for name, axis in axes.items()}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=derived_seed(self.seed, "optuna", number) % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for values, score in scored:
            told = {n: values[n] if isinstance(a, Range) else a.index(values[n]) for n, a in axes.items()}
            study.add_trial(optuna.trial.create_trial(params=told, distributions=distributions, value=score))
        asked = study.ask(distributions).params
        return {n: a.tidy(asked[n]) if isinstance(a, Range) else a[asked[n]] for n, a in axes.items()}


def load_space(name_or_file: str) -> Space:
    if (shipped("tune") / "studies" / f"{name_or_file}.toml").exists():
        raise UserError(f"{name_or_file} is a study, which ends on test. Run `fsldist study {name_or_file}`.")
    path = named_file("search space", name_or_file, shipped("tune"))
    space = checked(Space, read_toml(path), path)
    space.axes()
    if space.search == "optuna":
        require("optuna", "tune", str(path))
    return space
