"""What a comparison scores: contenders, each over its seeds, with every feature made once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fsldist.common.errors import UserError
from fsldist.comparison.paired import Row, paired_rows, refuse_unpaired
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.provenance import Provenance, Scoring
from fsldist.runs.identity import Identity
from fsldist.runs.results import Result
from fsldist.settings.recipe import protocol_text

MOST_FOLDERS = 3
Scorer = Callable[[Sequence[Scoring]], list[list[Result]]]


@dataclass(frozen=True)
class Contender:
    """A row of a table on one kind of episode, before it is scored."""

    name: str
    seeds: Sequence[Provenance]
    network: str
    head: HeadChoice
    sampler: EpisodeSampler
    against: str | None = None
    more: Row = field(default_factory=dict)


def by_experiment(models: Sequence[Provenance]) -> dict[str, list[Provenance]]:
    """Runs that differ only in their seeds, at any stage, are one experiment, under the name of the first."""
    groups: dict[tuple[str, int], list[Provenance]] = defaultdict(list)
    times_met: Counter[tuple[str, str]] = Counter()
    for model in {str(model.run.root) if model.run else model.source: model for model in models}.values():
        identity = Identity.of(model.record, requested=False) if model.record else None
        experiment, seeds = (identity.experiment, identity.seeds) if identity else (model.source, "")
        # A second run with the same seeds says nothing about their spread, so it gets a row of its own.
        groups[experiment, times_met[experiment, seeds]].append(model)
        times_met[experiment, seeds] += 1
    titles = _distinct_titles([seeds[0] for seeds in groups.values()])
    return dict(zip(titles, groups.values(), strict=True))


def _distinct_titles(models: Sequence[Provenance]) -> list[str]:
    """Each with as few folders as tell it from the others: alice/run and bob/run."""
    titles = []
    for number, model in enumerate(models, start=1):
        others = [other for other in models if other is not model]
        tried = ((model.title(depth), depth) for depth in range(1, MOST_FOLDERS + 1))
        distinct = (title for title, depth in tried if all(other.title(depth) != title for other in others))
        titles.append(next(distinct, f"{model.title()} ({number})"))
    return titles


def run_contest(contenders: Sequence[Contender], episodes: int, scorer: Scorer) -> list[Row]:
    """Contenders with the same number of shots are compared."""
    by_shots: dict[int, list[Contender]] = defaultdict(list)
    by_model: dict[tuple[Provenance, str], list[Contender]] = defaultdict(list)
    for contender in contenders:
        by_shots[contender.sampler.shots].append(contender)
        for model in contender.seeds:
            by_model[model, contender.network].append(contender)
    for alike in by_shots.values():
        if len({contender.name for contender in alike}) < len(alike):
            raise UserError("Two rows of the table have the same name.")
        refuse_unpaired({_described(c): c.sampler.fingerprint(c.seeds[0].input_size) for c in alike})
    scorings = [
        Scoring(model, model.networks(network), [model.task(c.head, c.sampler) for c in its_contenders], episodes)
        for (model, network), its_contenders in by_model.items()
    ]
    results = defaultdict(list)
    for its_contenders, scored in zip(by_model.values(), scorer(scorings), strict=True):
        for contender, result in zip(its_contenders, scored, strict=True):
            results[contender.name, contender.sampler.shots].append(result)
    rows = []
    for shots, alike in by_shots.items():
        paired = paired_rows({c.name: results[c.name, shots] for c in alike}, {c.name: c.against for c in alike})
        rows += [row | contender.more for row, contender in zip(paired, alike, strict=True)]
    return rows


def _described(contender: Contender) -> str:
    sampler = contender.sampler
    episode = protocol_text(sampler.protocol, sampler.ways, sampler.queries)
    return f"{contender.name} ({sampler.split.data.title}, {contender.seeds[0].input_size} pixels, {episode})"
