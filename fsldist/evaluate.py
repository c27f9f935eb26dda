"""Score a run's chosen checkpoint on few-shot episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import tyro

from fsldist.cli.episodes import EpisodeOptions
from fsldist.cli.parsing import parse, run
from fsldist.common.bounds import Copies, Count, Crops, Positive
from fsldist.training.trained import Scoring


@dataclass(frozen=True)
class Options(EpisodeOptions):
    """Score a run's chosen checkpoint on few-shot episodes. None stands for the run's own setting."""

    run: tyro.conf.Positional[str]
    """The run's folder or URI, or timm:NAME for a pretrained backbone."""
    head: str | None = None
    """logistic, prototypes, simpleshot, tim, dn4, watf, frn or your own. Settings may follow: tim,steps=100"""
    network: str = "both"
    """local, global, or both: all that the run has, concatenated."""
    c: Positive | None = None
    """Inverse L2 strength of logistic regression."""
    k: Count | None = None
    """Nearest descriptors, for WATF and DN4."""
    inductive: bool = False
    """Give each query its own WATF threshold. The paper pools it over all queries, which is transductive."""
    centre: bool = False
    """Subtract the mean training feature."""
    crops: Crops | None = None
    """Average each image's feature over this many views: itself, its mirror image, then random crops."""
    support_copies: Copies | None = None
    """Add this many augmented copies of each support image."""
    json: bool = False
    """Print one JSON list and nothing else."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "evaluate", arguments)
    trained = options.open(options.run)
    networks = trained.networks(options.network)
    changes = {name: getattr(options, name) for name in ("c", "k", "crops", "support_copies")}
    flags = {name: True for name in ("inductive", "centre") if getattr(options, name)}
    head = trained.recipe.head_choice.changed(options.head, **changes, **flags)
    samplers = options.samplers(trained, options.left_out([trained]))

    from fsldist.cli.results import print_results
    from fsldist.runtime.evaluate_run import evaluate_runs

    trials = [trained.trial(head, sampler) for sampler in samplers]
    scoring = Scoring(trained, networks, trials, options.episodes or trained.test_episodes)
    print_results(evaluate_runs([scoring], options.actors)[0], options.json)


if __name__ == "__main__":
    run(main)
