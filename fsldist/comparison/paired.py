"""Differences between results on the very same episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsldist.common.errors import UserError, listing
from fsldist.evaluation.statistics import mean_and_ci95, welch_ci95
from fsldist.runs.results import Result

Row = dict[str, Any]
SHOWN_CONDITIONS = (
    "head", "ways", "shots", "queries", "transductive", "pretrained", "precision", "data", "split", "fingerprint",
    "protocol",
)  # fmt: skip


def refuse_unpaired(fingerprints: dict[str, str]) -> None:
    """fingerprints: by a description of what each is of."""
    if len(set(fingerprints.values())) > 1:
        raise UserError(
            "These are not on the same images and episodes, so they cannot be compared:"
            f"{listing(f'{name}: {mark}' for name, mark in fingerprints.items())}\n"
            "--data, --protocol, --ways and --queries put runs of one input size on the same."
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


def paired_rows(results: Mapping[str, Sequence[Result]], against: Mapping[str, str | None]) -> list[Row]:
    """The rows of `compare --json`, in percent, on the episodes that all results have.

    results: by a row's name, one for each training seed. against: the row that each is compared with, else the first.
    """
    _require_paired({f"{name} ({n + 1})": result for name in results for n, result in enumerate(results[name])})
    episodes = min(len(result.accuracies) for seeds in results.values() for result in seeds)
    scores = {name: 100 * np.stack([result.accuracies[:episodes] for result in results[name]]) for name in results}
    rows = []
    for name, own in scores.items():
        other, conditions = against.get(name) or next(iter(results)), results[name][0].conditions
        accuracy, ci95 = mean_and_ci95(own.mean(axis=0))
        row = {"name": name, "accuracy": accuracy, "ci95": ci95, "seeds": len(own)}
        row["seed_sd"] = float(own.mean(axis=1).std(ddof=1)) if len(own) > 1 else None
        row |= _difference(own, scores[other], other if other != name else None)
        if conditions.protocol == "open-set":
            row |= _auroc(results[name], results[other] if other != name else None, episodes)
        rows.append(row | {"episodes": episodes} | {key: getattr(conditions, key) for key in SHOWN_CONDITIONS})
    return rows


def _difference(own: NDArray[np.float64], other: NDArray[np.float64], against: str | None) -> Row:
    """Each is [seeds, episodes]."""
    if not against:
        return dict.fromkeys(["against", "difference", "difference_ci95", "difference_seed_ci95"])
    difference, ci95 = mean_and_ci95(own.mean(axis=0) - other.mean(axis=0))
    over_seeds = welch_ci95(own.mean(axis=1), other.mean(axis=1))
    return {"against": against, "difference": difference, "difference_ci95": ci95, "difference_seed_ci95": over_seeds}


def _auroc(own: Sequence[Result], other: Sequence[Result] | None, episodes: int) -> Row:
    def over_seeds(results: Sequence[Result]) -> NDArray[np.float64]:
        return 100 * np.mean([np.asarray(result.aurocs)[:episodes] for result in results], axis=0)

    auroc, ci95 = mean_and_ci95(over_seeds(own))
    difference, its_ci95 = mean_and_ci95(over_seeds(own) - over_seeds(other)) if other else (None, None)
    return {"auroc": auroc, "auroc_ci95": ci95, "auroc_difference": difference, "auroc_difference_ci95": its_ci95}
