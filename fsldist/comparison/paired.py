"""Differences between results on the very same episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsldist.common.errors import UserError, listing
from fsldist.evaluation.statistics import mean_and_ci95, welch_ci95
from fsldist.runs.results import Result

Row = dict[str, Any]


@dataclass(frozen=True)
class Entrant:
    """One line of a table, on one kind of episode."""

    name: str
    results: Sequence[Result]
    """One for each training seed."""
    against: str | None = None
    """The entrant that it is compared with. None: the first."""
    more: Row = field(default_factory=dict)


def refuse_unpaired(fingerprints: dict[str, str]) -> None:
    """fingerprints: by a description of what each is of."""
    if len(set(fingerprints.values())) > 1:
        raise UserError(
            "These are not on the same images and episodes, so they cannot be compared:"
            f"{listing(f'{name}: {mark}' for name, mark in fingerprints.items())}\n"
            "--data, --ways and --queries put runs of one input size on the same."
        )


def _require_paired(results: dict[str, Result]) -> None:
    # After a dash comes a pretrained model's own preprocessing, which is part of that model and not of the episodes.
    marks = {name: result.conditions.fingerprint.partition("-") for name, result in results.items()}
    refuse_unpaired({name: episodes for name, (episodes, _, _) in marks.items()})
    outdated = [name for name, (_, _, own) in marks.items() if results[name].conditions.pretrained and not own]
    if outdated and any(own for _, _, own in marks.values()):
        raise UserError(
            "These were trained before timm models got their own preprocessing, and the others have it:"
            f"{listing(outdated)}\nTrain them again, with a new --out, to compare them."
        )


def paired_rows(entrants: Sequence[Entrant]) -> list[Row]:
    """The rows of `compare --json`, in percent, on the episodes that all results have."""
    results = {f"{e.name} ({n + 1})": result for e in entrants for n, result in enumerate(e.results)}
    _require_paired(results)
    episodes = min(len(result.accuracies) for result in results.values())
    scores = {e.name: 100 * np.stack([result.accuracies[:episodes] for result in e.results]) for e in entrants}
    rows = []
    for entrant in entrants:
        own, conditions = scores[entrant.name], entrant.results[0].conditions
        against = entrant.against or entrants[0].name
        accuracy, ci95 = mean_and_ci95(own.mean(axis=0))
        row = {"name": entrant.name, "accuracy": accuracy, "ci95": ci95, "seeds": len(own)}
        row["seed_sd"] = float(own.mean(axis=1).std(ddof=1)) if len(own) > 1 else None
        row |= _difference(own, scores[against], against if against != entrant.name else None)
        shown = ("head", "ways", "shots", "queries", "transductive", "pretrained", "data", "split", "fingerprint")
        rows.append(row | {"episodes": episodes} | {key: getattr(conditions, key) for key in shown} | entrant.more)
    return rows


def _difference(own: NDArray[np.float64], other: NDArray[np.float64], against: str | None) -> Row:
    """Each is [seeds, episodes]."""
    if not against:
        return dict.fromkeys(["against", "difference", "difference_ci95", "difference_seed_ci95"])
    difference, ci95 = mean_and_ci95(own.mean(axis=0) - other.mean(axis=0))
    over_seeds = welch_ci95(own.mean(axis=1), other.mean(axis=1))
    return {"against": against, "difference": difference, "difference_ci95": ci95, "difference_seed_ci95": over_seeds}
