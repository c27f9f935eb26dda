"""A 3×3 convolution and its gradients by Winograd's method, on a few tiles at a time, so that they stay in cache.

Maps are fp32 [images, height, width, channels]. A tile is transformed into one value a channel in each of
`(side + 2)²` planes, and each plane is multiplied with its own matrix. `planes` is [planes, TILES × padded channels,
and a gap], and `weights` is [planes, panels of outputs, inputs, PANEL]. `points` tells the side of a tile.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy.typing import NDArray

from fsldist.models.kernels import PANEL
from fsldist.models.kernels.products import ROWS, product
from fsldist.models.kernels.vectors import FLOATS, FUSED, LANES, access, intrinsic, kernel, part, pointer
from fsldist.models.kernels.winograd_matrices import POINTS, matrices

INPUTS, OUTPUTS, OUTPUT_GRADIENTS, INPUT_GRADIENTS = range(4)
"""The four transforms. The first and third go from maps to planes, and the others back."""

Array = NDArray[np.float32]
Points = tuple[float, ...]
Room = tuple[NDArray[np.int64], Array]
"""For the addresses of a tile's pixels; and [3, channels]: zeros, a pixel that is thrown away, and the bias."""


def _combination(builder: Any, factors: NDArray[np.float64], vectors: list[Any]) -> Any:
    terms = [(float(factor), vector) for factor, vector in zip(factors, vectors, strict=True) if factor]
    total = None
    for factor, vector in sorted(terms, key=lambda term: term[0] != 1):  # Beginning with a 1 spares a product.
        term = vector if factor == 1 else builder.fmul(vector, FLOATS(factor), flags=FUSED)
        total = term if total is None else builder.fadd(total, term, flags=FUSED)
    return total


@intrinsic(prefer_literal=True)
def _transform(
    _: Any, which: Any, points: Any, pixels: Any, channel: Any, count: Any, planes: Any, at: Any, bias: Any
) -> Any:
    """M · tile · Mᵀ for one vector of channels, between the addresses `pixels` and the place `at` of each plane."""
    inputs, _, outputs = matrices(POINTS[len(points) - 1])
    transform = which.literal_value
    matrix = (inputs, outputs, outputs.T, inputs.T)[transform]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _, _, table, channel, count, array, at, added = arguments
        plane_size = builder.extract_value(context.make_array(planes)(context, builder, array).shape, 1)

        def in_maps(number: int) -> Any:
            address = builder.load(pointer(context, builder, pixels, table, at.type(number)))
            return builder.gep(builder.inttoptr(address, ir.FloatType().as_pointer()), [channel])

        def in_planes(number: int) -> Any:
            return pointer(context, builder, planes, array, builder.add(at, builder.mul(plane_size, at.type(number))))

        source, target = (in_maps, in_planes) if transform in (INPUTS, OUTPUT_GRADIENTS) else (in_planes, in_maps)
        after, before = matrix.shape
        columns = []
        for x in range(before):
            column = [access(builder, source(y * before + x), count) for y in range(before)]
            columns.append([_combination(builder, factors, column) for factors in matrix])
        shift = access(builder, pointer(context, builder, bias, added, channel), count)
        for y, x in np.ndindex(after, after):
            value, place = _combination(builder, matrix[x], [column[y] for column in columns]), target(y * after + x)
            if transform == OUTPUTS:
                value = builder.fadd(value, shift)
            if transform == INPUT_GRADIENTS:  # The tiles of inputs overlap.
                value = builder.fadd(value, access(builder, place, count))
            access(builder, place, count, value)

    return types.void(which, points, pixels, types.int64, types.int64, planes, types.int64, bias), generate


@part
def _padded(channels: int) -> int:
    return -(-channels // PANEL) * PANEL


@part
def _transform_tiles(
    which: int, points: Points, maps: Array, first: int, tiles: int, planes: Array, room: Room
) -> None:
    """Of so many tiles from the `first` on, counted through all images."""
    (_, height, width, channels), (pixels, spare), side = maps.shape, room, len(points) - 1
    border = 1 if which in (INPUTS, INPUT_GRADIENTS) else 0
    outside = np.int64(spare[0 if which in (INPUTS, OUTPUT_GRADIENTS) else 1].ctypes.data)
    down, across, span = -(-height // side), -(-width // side), side + 2 * border
    for tile in range(tiles):
        image, place = divmod(first + tile, down * across)
        top, left = place // across * side - border, place % across * side - border
        for row in range(span):
            for column in range(span):
                y, x = top + row, left + column
                address = np.int64(maps.ctypes.data) + 4 * ((image * height + y) * width + x) * channels
                pixels[row * span + column] = address if (0 <= y < height) & (0 <= x < width) else outside
        for channel in range(0, channels, LANES):
            at = tile * _padded(channels) + channel
            _transform(which, points, pixels, channel, channels - channel, planes, at, spare[2])


@part
def _multiply(planes: Array, tiles: int, weights: Array, results: Array) -> None:
    _, panels, channels, _ = weights.shape
    step, result_step = _padded(channels), panels * PANEL
    for plane in range(len(weights)):
        for panel in range(panels):
            for row in range(0, tiles, ROWS):
                product(
                    planes[plane], (row * step, step, 1),
                    weights[plane, panel], (0, PANEL),
                    results[plane], (row * result_step + panel * PANEL, result_step),
                    channels, False,
                )  # fmt: skip


@kernel
def convolve(
    points: Points, maps: Array, weights: Array, out: Array, first: int, end: int, block: int,
    inputs: Array, outputs: Array, room: Room,
) -> None:  # fmt: skip
    """Of the tiles from `first` up to `end`, a `block` at a time. `inputs` and `outputs` are planes to work in."""
    for start in range(first, end, block):
        tiles = min(block, end - start)
        _transform_tiles(INPUTS, points, maps, start, tiles, inputs, room)
        _multiply(inputs, tiles, weights, outputs)
        _transform_tiles(OUTPUTS, points, out, start, tiles, outputs, room)


@kernel
def add_gradients(
    points: Points, maps: Array, transposed: Array, upstream: Array, to_maps: Array, to_weights: Array, end: int,
    block: int, inputs: Array, outputs: Array, room: Room,
) -> None:  # fmt: skip
    """transposed: the weights with inputs and outputs swapped. `to_weights` has its inputs padded to whole ROWS."""
    step, (_, panels, channels, _) = _padded(maps.shape[3]), to_weights.shape
    for start in range(0, end, block):
        tiles = min(block, end - start)
        _transform_tiles(INPUTS, points, maps, start, tiles, inputs, room)
        _transform_tiles(OUTPUT_GRADIENTS, points, upstream, start, tiles, outputs, room)
        for plane in range(len(to_weights)):
            for panel in range(panels):
                for row in range(0, channels, ROWS):
                    product(
                        inputs[plane], (row, 1, step),
                        outputs[plane], (panel * PANEL, panels * PANEL),
                        to_weights[plane, panel], (row * PANEL, PANEL),
                        tiles, True,
                    )  # fmt: skip
            _multiply(outputs[plane : plane + 1], tiles, transposed[plane : plane + 1], inputs[plane : plane + 1])
        _transform_tiles(INPUT_GRADIENTS, points, to_maps, start, tiles, inputs, room)
