"""The options of the commands that set runs or heads side by side."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import tyro
from annotated_types import MinLen

from fsldist.cli.episodes import EpisodeOptions
from fsldist.comparison.contest import Contender, by_experiment, run_contest
from fsldist.training.trained import Scoring, Trained

if TYPE_CHECKING:
    from fsldist.comparison.paired import Row
    from fsldist.runs.results import Result


@dataclass(frozen=True)
class ComparisonOptions(EpisodeOptions):
    runs: tyro.conf.Positional[Annotated[tuple[str, ...], MinLen(1)]]
    """Runs' folders or URIs, or timm:NAME. Runs that differ in their seed alone make one line."""
    heads: tuple[str, ...] = ()
    """Score each run with each of these, such as: logistic tim watf,k=1 logistic,support_copies=5"""
    networks: Annotated[tuple[str, ...], MinLen(1)] = ("both",)
    """Score each of these: local, global, both."""

    def experiments(self) -> dict[str, list[Trained]]:
        return by_experiment([self.open(source) for source in self.runs])

    def contenders(self, experiments: dict[str, list[Trained]]) -> list[Contender]:
        left_out = self.left_out([seeds[0] for seeds in experiments.values()])
        samplers = {name: self.samplers(seeds[0], left_out) for name, seeds in experiments.items()}
        found = []
        for (name, seeds), network, text in itertools.product(experiments.items(), self.networks, self.heads or [None]):
            parts = [name] * (len(experiments) > 1) + [network] * (self.networks != ("both",)) + [text] * bool(text)
            line = ", ".join(map(str, parts)) or name
            seeds[0].networks(network)
            head = seeds[0].recipe.head_choice.changed(text)
            found += [Contender(line, seeds, network, head, sampler) for sampler in samplers[name]]
        return found

    def rows(self, contenders: Sequence[Contender]) -> list["Row"]:
        episodes = self.episodes or max(contender.seeds[0].test_episodes for contender in contenders)
        return score_contest(contenders, episodes, self.actors)


def score_contest(contenders: Sequence[Contender], episodes: int, actors: int | None) -> list["Row"]:
    def scorer(scorings: Sequence[Scoring]) -> list[list["Result"]]:
        from fsldist.runtime.evaluate_run import evaluate_runs

        return evaluate_runs(scorings, actors, reuse=True)

    return run_contest(contenders, episodes, scorer)
