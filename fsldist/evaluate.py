"""Score a run's chosen checkpoint on few-shot episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import tyro
from annotated_types import Ge, MinLen

from fsldist.cli.parsing import parse, run
from fsldist.common.errors import UserError, unknown
from fsldist.common.storage import Location
from fsldist.evaluation.head_choice import HeadChoice, HeadName
from fsldist.runs.run import Record, Run
from fsldist.training.config import Count, EpisodeCount, Positive, Seed, Ways
from fsldist.training.recipes import stored_recipe


@dataclass(frozen=True)
class Options:
    """Score a run's chosen checkpoint on few-shot episodes. None stands for the run's own setting."""

    run: tyro.conf.Positional[str]
    """The run's folder or URI."""
    data: str | None = None
    """Prepared data, or a benchmark's name."""
    split: Literal["train", "val", "test"] = "test"
    head: HeadName | None = None
    ways: Ways | None = None
    shots: Annotated[tuple[Count, ...], MinLen(1)] = (1, 5)
    queries: Count | None = None
    """Queries a class."""
    network: str = "both"
    """local, global, or both: all that the run has, concatenated."""
    episodes: EpisodeCount | None = None
    seed: Seed = 0
    """Seeds the episodes. Results pair only with others of the same seed."""
    c: Positive | None = None
    """Inverse L2 strength of logistic regression."""
    k: Count | None = None
    """Nearest descriptors, for WATF and DN4."""
    inductive: bool = False
    """Give each query its own WATF threshold. The paper pools it over all queries, which is transductive."""
    allow_seen_classes: bool = False
    """Score classes that the run was trained on. That is no few-shot result."""
    actors: Annotated[int, Ge(0)] | None = None
    """Ray actors; 0 works in this process. None: 0, or on a cluster one for each GPU or node."""
    json: bool = False
    """Print one JSON list and nothing else."""


def _head(options: Options, own: HeadChoice) -> HeadChoice:
    name = options.head or own.name
    applies = {"c": name == "logistic", "k": name != "logistic", "inductive": name == "watf"}
    for option in applies:
        if getattr(options, option) and not applies[option]:
            raise UserError(f"--{option} has no effect on the {name} head. Choose another with --head.")
    transductive = own.transductive and not options.inductive
    return replace(own, name=name, c=options.c or own.c, k=options.k or own.k, transductive=transductive)


def _networks(options: Options, record: Record) -> list[str]:
    if options.network != "both" and options.network not in record.networks:
        raise unknown("network", options.network, [*record.networks, "both"])
    return list(record.networks) if options.network == "both" else [options.network]


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "evaluate", arguments)
    trained = Run(Location.of(options.run))
    record = trained.record()
    recipe = stored_recipe(record)
    networks, head = _networks(options, record), _head(options, recipe.head_choice)

    from fsldist.cli.scoring import scored_split
    from fsldist.data.sampling import EpisodeSampler

    split = scored_split(record, options.data, options.split, options.allow_seen_classes)
    ways, queries = options.ways or recipe.ways, options.queries or recipe.queries
    samplers = [EpisodeSampler(split, ways, shots, queries, options.seed) for shots in options.shots]
    episodes = options.episodes or recipe.test_episodes or type(recipe).test_episodes

    from fsldist.cli.results import print_results
    from fsldist.runtime.evaluate_run import evaluate_run

    print_results(evaluate_run(trained, networks, [head], samplers, episodes, options.actors), options.json)


if __name__ == "__main__":
    run(main)
