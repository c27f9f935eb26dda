"""A 3×3 convolution and its gradients by Winograd's method, on a few tiles at a time, so that they stay in cache.

Maps are fp32 [images, height, width, channels]. A tile is transformed into one value a channel in each of
`(side + 2)²` planes, and each plane is multiplied with its own matrix. `points` tells the side of a tile.

Planes are [planes, values and a gap]. Those of maps hold [BLOCK, channels padded to whole panels], and those of weights
[panels of outputs, inputs, PANEL]. `taps` are plain weights: [inputs, 9, outputs].
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy.typing import NDArray

from fsldist.models.kernels import BLOCK, PANEL
from fsldist.models.kernels.products import ROWS, product
from fsldist.models.kernels.threads import Share, slice_of, threaded
from fsldist.models.kernels.vectors import FLOATS, FUSED, LANES, access, intrinsic, kernel, part, pointer, splat, write
from fsldist.models.kernels.winograd_matrices import POINTS, matrices

INPUTS, OUTPUTS, WEIGHTS, INPUT_GRADIENTS, OUTPUT_GRADIENTS, WEIGHT_GRADIENTS = range(6)
"""The transforms."""
INTO_PLANES = INPUTS, WEIGHTS, OUTPUT_GRADIENTS

Array = NDArray[np.float32]
Points = tuple[float, ...]
Room = tuple[NDArray[np.int64], Array]
"""For the addresses of a tile's pixels; and [3, channels]: zeros, a pixel that is thrown away, and the bias."""
Rooms = tuple[NDArray[np.int64], Array]
"""The same, with a first axis for the threads."""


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
    inputs, weights, outputs = matrices(POINTS[len(points) - 1])
    transform = which.literal_value
    matrix = (inputs, outputs, weights, inputs.T, outputs.T, weights.T)[transform]

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _, _, table, channel, count, array, at, added = arguments
        plane_size = builder.extract_value(context.make_array(planes)(context, builder, array).shape, 1)

        def in_maps(number: int) -> Any:
            address = builder.load(pointer(context, builder, pixels, table, at.type(number)))
            return builder.gep(builder.inttoptr(address, ir.FloatType().as_pointer()), [channel])

        def in_planes(number: int) -> Any:
            return pointer(context, builder, planes, array, builder.add(at, builder.mul(plane_size, at.type(number))))

        source, target = (in_maps, in_planes) if transform in INTO_PLANES else (in_planes, in_maps)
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
    outside = np.int64(spare[0 if which in INTO_PLANES else 1].ctypes.data)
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
def _transform_taps(
    which: int, points: Points, taps: Array, first: int, end: int, planes: Array, rows: int, room: Room
) -> None:
    """Of the inputs from `first` up to `end`. A panel has so many `rows`."""
    (pixels, spare), outputs = room, taps.shape[2]
    for row in range(first, end):
        for tap in range(9):
            pixels[tap] = np.int64(taps[row, tap].ctypes.data)
        for channel in range(0, outputs, LANES):
            at = (channel // PANEL * rows + row) * PANEL + channel % PANEL
            _transform(which, points, pixels, channel, outputs - channel, planes, at, spare[2])


@part
def _multiply(plane: Array, tiles: int, weights: Array, result: Array, inputs: int, outputs: int) -> None:
    step, result_step = _padded(inputs), _padded(outputs)
    for column in range(0, outputs, PANEL):
        for row in range(0, tiles, ROWS):
            at = row * result_step + column, result_step
            product(plane, (row * step, step, 1), weights, (column * inputs, PANEL), result, at, inputs, False)


@part
def _clear(array: Array) -> None:
    for at in range(0, array.size, LANES):
        write(array, at, array.size - at, splat(0))


@part
def _tiles_an_image(points: Points, maps: Array) -> int:
    side = len(points) - 1
    return -(-maps.shape[1] // side) * -(-maps.shape[2] // side)


@threaded
@kernel
def transform_weights(share: Share, points: Points, taps: Array, weights: Array, rooms: Rooms) -> None:
    first, end = slice_of(share, len(taps))
    _transform_taps(WEIGHTS, points, taps, first, end, weights, len(taps), (rooms[0][share[0]], rooms[1][share[0]]))


@threaded
@kernel
def convolve(
    share: Share, points: Points, maps: Array, weights: Array, out: Array, planes: Array, rooms: Rooms
) -> None:
    """planes: each thread's two, for inputs and outputs."""
    first, end = slice_of(share, len(maps) * _tiles_an_image(points, maps))
    inputs, outputs, room = planes[share[0], 0], planes[share[0], 1], (rooms[0][share[0]], rooms[1][share[0]])
    for start in range(first, end, BLOCK):
        tiles = min(BLOCK, end - start)
        _transform_tiles(INPUTS, points, maps, start, tiles, inputs, room)
        for plane in range(len(weights)):
            _multiply(inputs[plane], tiles, weights[plane], outputs[plane], maps.shape[3], out.shape[3])
        _transform_tiles(OUTPUTS, points, out, start, tiles, outputs, room)


@threaded
@kernel
def gradients(
    share: Share, points: Points, maps: Array, transposed: Array, upstream: Array, to_maps: Array, to_taps: Array,
    sums: Array, planes: Array, rooms: Rooms,
) -> None:  # fmt: skip
    """transposed: the weights with inputs and outputs swapped.

    Each thread has its own `to_taps`, and `sums` to add it up in: planes of weights, with inputs padded to whole ROWS.
    """
    (first, end), each = slice_of(share, len(maps)), _tiles_an_image(points, maps)
    inputs, outputs, room = planes[share[0], 0], planes[share[0], 1], (rooms[0][share[0]], rooms[1][share[0]])
    channels, out_channels, to_weights = maps.shape[3], upstream.shape[3], sums[share[0]]
    rows = -(-channels // ROWS) * ROWS
    _clear(to_maps[first:end])
    _clear(to_weights)
    for start in range(first * each, end * each, BLOCK):
        tiles = min(BLOCK, end * each - start)
        _transform_tiles(INPUTS, points, maps, start, tiles, inputs, room)
        _transform_tiles(OUTPUT_GRADIENTS, points, upstream, start, tiles, outputs, room)
        for plane in range(len(to_weights)):
            for column in range(0, out_channels, PANEL):
                for row in range(0, rows, ROWS):
                    product(
                        inputs[plane], (row, 1, _padded(channels)),
                        outputs[plane], (column, _padded(out_channels)),
                        to_weights[plane], (column * rows + row * PANEL, PANEL),
                        tiles, True,
                    )  # fmt: skip
            _multiply(outputs[plane], tiles, transposed[plane], inputs[plane], out_channels, channels)
        _transform_tiles(INPUT_GRADIENTS, points, to_maps, start, tiles, inputs, room)
    _transform_taps(WEIGHT_GRADIENTS, points, to_taps[share[0]], 0, channels, to_weights, rows, room)
