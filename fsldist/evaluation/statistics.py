"""Accuracy and its confidence interval."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fsldist.runs.results import Result


def mean_and_ci95(values: ArrayLike) -> tuple[float, float | None]:
    """The mean, and half the width of its 95% Student-t interval. One value has no interval."""
    sample = np.asarray(values, np.float64)
    if len(sample) < 2:
        return float(sample.mean()), None
    return float(sample.mean()), float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / len(sample) ** 0.5)


def welch_ci95(first: ArrayLike, second: ArrayLike) -> float | None:
    """Half the width of Welch's 95% interval for the difference of two means. Each needs two values."""
    samples = [np.asarray(values, np.float64) for values in (first, second)]
    if min(map(len, samples)) < 2:
        return None
    errors, counts = np.array([(sample.var(ddof=1) / len(sample), len(sample)) for sample in samples]).T
    if not errors.any():
        return 0.0
    freedom = errors.sum() ** 2 / (errors**2 / (counts - 1)).sum()
    return float(stdtrit(freedom, 0.975) * errors.sum() ** 0.5)


def summary(result: Result) -> dict[str, Any]:
    """A row of `evaluate --json`."""
    accuracy, ci95 = mean_and_ci95(100 * result.accuracies)
    row = {"accuracy": accuracy, "ci95": ci95, **asdict(result.conditions)}
    if result.aurocs is not None:
        row["auroc"], row["auroc_ci95"] = mean_and_ci95(100 * result.aurocs)
    return row
