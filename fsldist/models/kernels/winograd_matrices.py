"""The matrices of Winograd's convolution (Lavin and Gray 2016): a tile of outputs is Aᵀ [(G w Gᵀ) ⊙ (Bᵀ x B)] A."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval
from numpy.typing import NDArray

POINTS = {4: (0.0, 0.625, -0.625, 1.5, -1.5), 5: (0.0, 0.5, -0.5, 1.25, -1.25, 3.0)}
"""By the side of a tile, where the polynomials are evaluated, besides infinity. These round less than whole numbers."""


class Matrices(NamedTuple):
    inputs: NDArray[np.float64]
    """Bᵀ."""
    weights: NDArray[np.float64]
    """G."""
    outputs: NDArray[np.float64]
    """Aᵀ."""


@functools.cache
def matrices(points: tuple[float, ...]) -> Matrices:
    side = len(points) - 1
    without_each = [polyfromroots([other for other in points if other != point]) for point in points]
    inputs = np.array([*(np.append(row, 0) for row in without_each), polyfromroots(points)])
    scales = np.array([[polyval(point, row)] for point, row in zip(points, without_each, strict=True)])
    weights = np.vstack([np.vander(points, 3, increasing=True) / scales, np.eye(3)[-1]])
    outputs = np.vstack([np.vander(points, side, increasing=True), np.eye(side)[-1]]).T
    return Matrices(inputs, weights, outputs)
