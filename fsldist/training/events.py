"""What the first worker tells the command while it trains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Started:
    step: int
    views: NDArray[np.float32]
    """[views, 3, size, size] in [0, 1]: a sample of what the networks see."""
    histograms: dict[str, tuple[float, float]]
    """The range of each logged value that is one."""


@dataclass(frozen=True)
class Progress:
    step: int
    values: dict[str, list[float]]
    """By TensorBoard tag: one value, or the bin counts of a histogram."""


@dataclass(frozen=True)
class Candidate:
    """A checkpoint is ready to be scored on val."""

    step: int


@dataclass(frozen=True)
class Timed:
    """So many steps fit into the run's minutes. Nothing has been trained."""

    steps: int


Event = Timed | Started | Progress | Candidate
Emit = Callable[[Event], None]
