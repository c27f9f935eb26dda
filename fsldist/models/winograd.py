"""3×3 convolutions in fp32 on the CPU, with about a quarter of the products that torch's own take."""

import functools
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsldist.models.kernels import BLOCK, PANEL, as_array, fits_vectors, threads_for, up_to_multiple
from fsldist.models.kernels.winograd_matrices import POINTS

FEWEST_CHANNELS = 16
SHORTEST_SIDE = 3
FEWEST_TILES = 16
"""For each thread. With fewer, transforming the weights takes longer than it saves."""
PLANE_GAP = 16 * 5
"""Floats between planes, so that they do not all fall into one set of the cache."""

_kept = threading.local()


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


def _plane_shape(side: int, rows: int, channels: int) -> tuple[int, int]:
    return (side + 2) ** 2, rows * up_to_multiple(channels, PANEL) + PLANE_GAP


def _rooms(threads: int, channels: int, bias: Tensor | None = None) -> tuple[Any, Any]:
    spare = np.zeros((threads, 3, channels + PANEL), np.float32)  # With gaps, so that threads share no line of cache.
    if bias is not None:
        spare[:, 2, : len(bias)] = bias.numpy()
    return np.empty((threads, 64), np.int64), spare


def _workspace(threads: int, side: int, channels: int, bias: Tensor | None = None) -> tuple[Any, Any]:
    """The last two arguments of a kernel.

    The planes are kept for the next call. Their padding is multiplied too, which could be slow on fresh memory's bits.
    """
    shape = torch.Size([threads, 2, *_plane_shape(side, BLOCK, channels)])
    if len(getattr(_kept, "planes", ())) < shape.numel():
        _kept.planes = torch.zeros(shape.numel(), dtype=torch.float32).numpy()
    return _kept.planes[: shape.numel()].reshape(shape), _rooms(threads, channels, bias)


def transformed_weight(weight: Tensor, side: int) -> Tensor:
    """Of [outputs, inputs, 3, 3]."""
    (outputs, inputs, _, _), taps = weight.shape, weight.detach().flatten(2).permute(1, 2, 0).contiguous()
    planes = (weight.new_zeros if outputs % PANEL else weight.new_empty)(_plane_shape(side, inputs, outputs))
    threads = threads_for(inputs)
    _kernels().transform_weights(threads, POINTS[side], taps.numpy(), planes.numpy(), _rooms(threads, outputs))
    return planes


def convolved(maps: Tensor, transformed: Tensor, outputs: int, bias: Tensor | None = None) -> Tensor:
    (images, inputs, height, width), side = maps.shape, best_side(maps)
    out = torch.empty(images, outputs, height, width, dtype=maps.dtype, memory_format=torch.channels_last)
    threads, arrays = (
        threads_for(images * _tiles_an_image(maps, side)),
        (as_array(maps), transformed.numpy(), as_array(out)),
    )
    _kernels().convolve(threads, POINTS[side], *arrays, *_workspace(threads, side, max(inputs, outputs), bias))
    return out


def gradients(maps: Tensor, weight: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
    (outputs, inputs, _, _), side, threads = weight.shape, best_side(maps), threads_for(len(maps))
    transposed = transformed_weight(weight.transpose(0, 1), side)
    to_maps, to_taps = torch.empty_like(maps), maps.new_empty(threads, inputs, 9, outputs)
    sums = maps.new_empty(threads, *_plane_shape(side, up_to_multiple(inputs, _kernels().ROWS), outputs))
    _kernels().gradients(
        threads, POINTS[side], as_array(maps), transposed.numpy(), as_array(upstream), as_array(to_maps),
        to_taps.numpy(), sums.numpy(), *_workspace(threads, side, max(inputs, outputs)),
    )  # fmt: skip
    return to_maps, to_taps.sum(dim=0).permute(2, 0, 1).unflatten(2, (3, 3))
