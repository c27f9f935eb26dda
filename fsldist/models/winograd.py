"""3×3 convolutions in fp32 on the CPU, with about a quarter of the products that torch's own take."""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.common.torch_threads import across_threads
from fsldist.models.kernels import PANEL, as_array, fits_vectors, up_to_multiple
from fsldist.models.kernels.winograd_matrices import POINTS, matrices

FEWEST_CHANNELS = 16
SHORTEST_SIDE = 3
FEWEST_TILES = 16
"""For each thread. With fewer, transforming the weights takes longer than it saves."""
BLOCK = 48
"""The tiles that are worked on at once."""
PLANE_GAP = 16 * 5
"""Floats between planes, so that they do not all fall into one set of the cache."""


@functools.cache
def _kernels() -> Any:
    from fsldist.models.kernels import winograd

    return winograd


def _tiles_an_image(maps: Tensor, side: int) -> int:
    return -(-maps.shape[2] // side) * -(-maps.shape[3] // side)


def best_side(maps: Tensor) -> int:
    return min(POINTS, key=lambda side: _tiles_an_image(maps, side) * (side + 2) ** 2)


def suits(maps: Tensor, outputs: int) -> bool:
    enough_channels = all(each >= FEWEST_CHANNELS and fits_vectors(each) for each in (maps.shape[1], outputs))
    return enough_channels and min(maps.shape[2:]) >= SHORTEST_SIDE


def pays_for_its_weights(maps: Tensor) -> bool:
    return len(maps) * _tiles_an_image(maps, best_side(maps)) >= FEWEST_TILES * torch.get_num_threads()


@functools.cache
def _weight_transform(side: int) -> Tensor:
    """[planes, 9]."""
    matrix = matrices(POINTS[side]).weights
    return torch.tensor(np.kron(matrix, matrix), dtype=torch.float32)


def transformed_weight(weight: Tensor, side: int) -> Tensor:
    """[outputs, inputs, 3, 3] to the kernels' [planes, panels, inputs, PANEL]."""
    padded = F.pad(weight.detach().flatten(2), (0, 0, 0, 0, 0, -len(weight) % PANEL))
    panels = padded.unflatten(0, (-1, PANEL)).permute(3, 0, 2, 1)
    return torch.tensordot(_weight_transform(side), panels, dims=1)


def _workspace(side: int, inputs: int, outputs: int, bias: Tensor | None = None) -> tuple[Any, ...]:
    """One thread's: the last arguments of both kernels."""
    count = (side + 2) ** 2
    planes = [torch.zeros(count, BLOCK * up_to_multiple(each, PANEL) + PLANE_GAP) for each in (inputs, outputs)]
    spare = np.zeros((3, max(inputs, outputs)), np.float32)
    if bias is not None:
        spare[2, :outputs] = bias.numpy()
    return BLOCK, *(each.numpy() for each in planes), (np.empty(count, np.int64), spare)


def convolved(maps: Tensor, transformed: Tensor, outputs: int, bias: Tensor | None = None) -> Tensor:
    (images, inputs, height, width), side = maps.shape, best_side(maps)
    out = torch.empty(images, outputs, height, width, dtype=maps.dtype, memory_format=torch.channels_last)
    arrays = as_array(maps), transformed.numpy(), as_array(out)

    def work(tiles: slice) -> None:
        _kernels().convolve(POINTS[side], *arrays, tiles.start, tiles.stop, *_workspace(side, inputs, outputs, bias))

    across_threads(work, images * _tiles_an_image(maps, side))
    return out


def gradients(maps: Tensor, weight: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
    (outputs, inputs, _, _), side, kernels = weight.shape, best_side(maps), _kernels()
    transposed, to_maps = transformed_weight(weight.transpose(0, 1), side).numpy(), torch.empty_like(maps)
    shape = len(transposed), -(-outputs // PANEL), up_to_multiple(inputs, kernels.ROWS), PANEL
    given, from_above, found = map(as_array, (maps, upstream, to_maps))

    def work(images: slice) -> Tensor:
        found[images] = 0
        to_weights, tiles = torch.zeros(shape), (images.stop - images.start) * _tiles_an_image(maps, side)
        arrays = given[images], transposed, from_above[images], found[images], to_weights.numpy()
        kernels.add_gradients(POINTS[side], *arrays, tiles, *_workspace(side, inputs, outputs))
        return torch.tensordot(_weight_transform(side).T, to_weights, dims=1)

    panels = functools.reduce(torch.add, across_threads(work, len(maps)))
    to_weight = panels.permute(1, 3, 0, 2).flatten(0, 1)[:outputs, :, :inputs]
    return to_maps, to_weight.unflatten(1, (3, 3)).permute(0, 3, 1, 2)
