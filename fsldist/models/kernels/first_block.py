"""The convolution of an image's colours with its pool and activation. Of the unpooled maps, only two rows ever exist.

A pixel's patch is its 27 values, a 1 for the bias, and zeros up to STRIDE. `room` is [threads, 2, width + 1, STRIDE],
for the patches of two rows, and comes with its ones and zeros. `padded` is as in `colours`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsldist.models.kernels import PANEL
from fsldist.models.kernels.colours import PATCH, gather
from fsldist.models.kernels.products import ROWS, product
from fsldist.models.kernels.threads import Share, slice_of, threaded
from fsldist.models.kernels.vectors import LANES, if_above, kernel, part, read, splat, write

TERMS = PATCH + 1
STRIDE = 32
Array = NDArray[Any]


@threaded
@kernel
def add_moments(share: Share, padded: Array, sums: Array, room: Array) -> None:
    """Adds to sums [images, TERMS in whole ROWS, STRIDE] the products of each two terms of a patch.

    Some of those under the diagonal are left out.
    """
    patches, width = room[share[0], 0], room.shape[2] - 1
    for image in range(*slice_of(share, len(padded))):
        for y in range(padded.shape[1] - 2):
            gather(padded[image], y, patches)
            for column in range(0, STRIDE, PANEL):
                for row in range(0, min(column + PANEL, TERMS), ROWS):
                    at = row * STRIDE + column, STRIDE
                    product(patches, (row, 1, STRIDE), patches, (column, STRIDE), sums[image], at, width, True)


@part
def _convolve_row(patches: Array, weights: Array, out: Array) -> None:
    """out: [width, PANEL]."""
    for next_x in range(0, len(out), ROWS):
        x = min(next_x, len(out) - ROWS)  # The last piece overlaps the one before it.
        product(patches, (x * STRIDE, STRIDE, 1), weights, (0, PANEL), out, (x * PANEL, PANEL), TERMS, False)


@threaded
@kernel
def forward(
    share: Share, padded: Array, weights: Array, slope: float, out: Array, winners: Array, room: Array, unpooled: Array
) -> None:
    """weights: [panels, TERMS, PANEL]. winners: like `out`, which pixel of its window each value is from, in bf16.

    unpooled: [threads, 2, width, PANEL].
    """
    images, height, width, channels = out.shape
    patches, rows = room[share[0]], unpooled[share[0]]
    window = 0, PANEL, rows[0].size, rows[0].size + PANEL
    for image in range(*slice_of(share, images)):
        for y in range(height):
            for row in range(2):
                gather(padded[image], 2 * y + row, patches[row])
            for panel in range(len(weights)):
                for row in range(2):
                    _convolve_row(patches[row], weights[panel], rows[row])
                for x in range(width):
                    for first in range(0, PANEL, LANES):
                        corner = 2 * x * PANEL + first
                        best, winner = read(rows, corner, LANES), splat(0)
                        for pixel in range(1, 4):
                            value = read(rows, corner + window[pixel], LANES)
                            winner = if_above(value, best, splat(pixel), winner)
                            best = if_above(value, best, value, best)
                        at = ((image * height + y) * width + x) * channels + panel * PANEL + first
                        write(out, at, LANES, if_above(best, splat(0), best, best * splat(slope)))
                        write(winners, at, LANES, winner)


@threaded
@kernel
def add_gradient(
    share: Share,
    padded: Array,
    slope: float,
    out: Array,
    winners: Array,
    upstream: Array,
    to_weights: Array,
    room: Array,
    of_row: Array,
) -> None:
    """Each value adds its winner's patch to to_weights [images, channels, STRIDE]: a quarter of the usual products.

    of_row: [threads, 2, width, channels], for a row's gradients, and where in its window each one's patch is.
    """
    images, height, width, channels = out.shape
    patches, pulls, places = room[share[0]], of_row[share[0], 0], of_row[share[0], 1]
    from_third_to_next_row = splat(patches[0].size - 2 * STRIDE)
    for image in range(*slice_of(share, images)):
        for y in range(height):
            for row in range(2):
                gather(padded[image], 2 * y + row, patches[row])
            start = (image * height + y) * width * channels
            for at in range(0, width * channels, LANES):
                g, winner = read(upstream, start + at, LANES), read(winners, start + at, LANES)
                write(pulls, at, LANES, if_above(read(out, start + at, LANES), splat(0), g, g * splat(slope)))
                lower = if_above(winner, splat(1), from_third_to_next_row, splat(0))
                write(places, at, LANES, winner * splat(STRIDE) + lower)
            for channel in range(channels):
                for first in range(0, STRIDE, 2 * LANES):
                    left = right = splat(0)
                    for x in range(width):
                        value = np.uint64(x), np.uint64(channel)
                        patch, g = 2 * x * STRIDE + int(places[value]) + first, splat(pulls[value])
                        left = left + g * read(patches, patch, LANES)
                        right = right + g * read(patches, patch + LANES, LANES)
                    at = (image * channels + channel) * STRIDE + first
                    write(to_weights, at, LANES, read(to_weights, at, LANES) + left)
                    write(to_weights, at + LANES, LANES, read(to_weights, at + LANES, LANES) + right)
