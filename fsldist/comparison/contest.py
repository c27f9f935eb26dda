"""What a comparison scores: contenders, each over its seeds, with every feature made once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.training.trained import Scoring, Trained

if TYPE_CHECKING:
    from fsldist.comparison.paired import Row
    from fsldist.data.sampling import EpisodeSampler
    from fsldist.runs.results import Result

MOST_FOLDERS = 3
Scorer = Callable[[Sequence[Scoring]], list[list["Result"]]]


@dataclass(frozen=True)
class Contender:
    """A line of a table on one kind of episode, before it is scored."""

    name: str
    seeds: Sequence[Trained]
    network: str
    head: HeadChoice
    sampler: "EpisodeSampler"
    against: str | None = None
    more: "Row" = field(default_factory=dict)


def by_experiment(models: Sequence[Trained]) -> dict[str, list[Trained]]:
    """Runs that differ in their seed alone are one experiment, under the name of the first."""
    groups: dict[str, list[Trained]] = {}
    for model in {str(model.run.root) if model.run else model.source: model for model in models}.values():
        identity, record = model.source, model.record
        if record:
            start = (record.init or {}).get("weights")
            identity = fingerprint(asdict(model.recipe) | {"seed": 0}, record.data_fingerprint, start, record.own_code)
        # Two runs of one seed are no two seeds.
        while any(model.recipe.seed == other.recipe.seed for other in groups.get(identity, [])):
            identity += " again"
        groups.setdefault(identity, []).append(model)
    titles = _distinct_titles([seeds[0] for seeds in groups.values()])
    return dict(zip(titles, groups.values(), strict=True))


def _distinct_titles(models: Sequence[Trained]) -> list[str]:
    """Each with as few folders as tell it from the others: alice/run and bob/run."""
    titles = []
    for number, model in enumerate(models, start=1):
        others = [other for other in models if other is not model]
        tried = ((model.title(depth), depth) for depth in range(1, MOST_FOLDERS + 1))
        distinct = (title for title, depth in tried if all(other.title(depth) != title for other in others))
        titles.append(next(distinct, f"{model.title()} ({number})"))
    return titles


def run_contest(contenders: Sequence[Contender], episodes: int, scorer: Scorer) -> list["Row"]:
    """Contenders with the same number of shots are compared."""
    from fsldist.comparison.paired import Entrant, paired_rows, refuse_unpaired

    heats: dict[int, list[Contender]] = defaultdict(list)
    wanted: dict[tuple[Trained, str], list[Contender]] = defaultdict(list)
    for contender in contenders:
        heats[contender.sampler.shots].append(contender)
        for model in contender.seeds:
            wanted[model, contender.network].append(contender)
    for heat in heats.values():
        if len({contender.name for contender in heat}) < len(heat):
            raise UserError("Two lines of the table have the same name.")
        refuse_unpaired({_described(c): c.sampler.fingerprint(c.seeds[0].input_size) for c in heat})
    scorings = [
        Scoring(model, model.networks(network), [model.trial(c.head, c.sampler) for c in lines], episodes)
        for (model, network), lines in wanted.items()
    ]
    results = defaultdict(list)
    for lines, scored in zip(wanted.values(), scorer(scorings), strict=True):
        for contender, result in zip(lines, scored, strict=True):
            results[contender.name, contender.sampler.shots].append(result)
    entrants = (
        [Entrant(c.name, results[c.name, shots], c.against, c.more) for c in heat] for shots, heat in heats.items()
    )
    return [row for heat in entrants for row in paired_rows(heat)]


def _described(contender: Contender) -> str:
    sampler = contender.sampler
    episode = f"{sampler.ways}-way, {sampler.queries} queries"
    return f"{contender.name} ({sampler.split.data.title}, {contender.seeds[0].input_size} pixels, {episode})"
