"""Telling that two images show one scene, though one is cropped, tilted, mirrored, brighter or compressed.

The hash is the signs of an image's lowest cosine frequencies. They keep where its edges are, and not its brightness
or contrast. Two hashes are turned back into such outlines, which are then laid over each other in many ways.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fsldist.heads.base import length

FREQUENCIES = 16
SIDE = 24
"""Of an outline. Its centre, a WINDOW across, is sought in the other at every shift."""
WINDOW = 18
ZOOMS = (0.87, 0.93, 1.0, 1.07, 1.15)
DEGREES = (-12, -6, 0, 6, 12)
PAIRS_AT_ONCE = 64


@functools.cache
def _cosines(side: int) -> Tensor:
    """[FREQUENCIES, side]: the first rows of the orthonormal discrete cosine transform."""
    rows = np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * (np.arange(side) + 0.5) / side) * math.sqrt(2 / side)
    rows[0] /= math.sqrt(2)
    return torch.from_numpy(rows).float()


def perceptual_hash(pixels: NDArray[np.float32]) -> str:
    """Of pixels [side, side, 3], from 0 to 255."""
    cosines = _cosines(len(pixels))
    frequencies = cosines @ torch.from_numpy(pixels).sum(dim=2) @ cosines.T
    return np.packbits(frequencies.numpy() > 0).tobytes().hex()


def _outlines(hashes: Sequence[str]) -> Tensor:
    """[hashes, SIDE, SIDE]."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    signs = 2 * torch.from_numpy(bits).view(-1, FREQUENCIES, FREQUENCIES).float() - 1
    signs[:, :2, :2] = 0  # Lighting, which unrelated photos share.
    cosines = _cosines(SIDE)
    return cosines.T @ signs @ cosines


@functools.cache
def _views() -> Tensor:
    """[1, views, WINDOW², 2]: where `grid_sample` finds an outline's centre, mirrored, zoomed and tilted."""
    matrices = []
    for mirror, zoom, angle in itertools.product((1, -1), ZOOMS, map(math.radians, DEGREES)):
        cos, sin = (zoom * WINDOW / SIDE * value for value in (math.cos(angle), math.sin(angle)))
        matrices.append([[mirror * cos, -sin, 0], [mirror * sin, cos, 0]])
    grid = F.affine_grid(torch.tensor(matrices), [len(matrices), 1, WINDOW, WINDOW], align_corners=False)
    return grid.flatten(1, 2)[None]


def likeness(first: Sequence[str], second: Sequence[str]) -> Tensor:
    """For each pair, the best correlation of their outlines: about 0.27 if unrelated, and 0.75 within a burst."""
    found = torch.empty(len(first))
    for start in range(0, len(first), PAIRS_AT_ONCE):
        pairs = slice(start, start + PAIRS_AT_ONCE)
        views = F.grid_sample(_outlines(first[pairs])[None], _views(), align_corners=False)[0]
        shifts = _outlines(second[pairs]).unfold(1, WINDOW, 1).unfold(2, WINDOW, 1).reshape(len(views), -1, WINDOW**2)
        found[pairs] = (views @ shifts.mT / length(views) / length(shifts).mT).amax(dim=(1, 2))
    return found
