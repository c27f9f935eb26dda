"""The 3×3 convolution of an image's three colours, and the gradient of its weights, a row of pixels at a time.

Images are fp32 [images, height, width, 3], and `weights` is [panels of outputs, PATCH, PANEL]. `room` is for
the patches of a row: zeros [threads, width, PATCH], the last two padded to whole ROWS.
"""

import numpy as np
from numpy.typing import NDArray

from fsldist.models.kernels import PANEL
from fsldist.models.kernels.products import ROWS, product
from fsldist.models.kernels.threads import Share, slice_of, threaded
from fsldist.models.kernels.vectors import kernel, part

PATCH = 27
Array = NDArray[np.float32]


@part
def gather(padded: Array, y: int, patches: Array) -> None:
    """padded: one image with a border of zeros, as [rows, 3 × columns]."""
    for x in range(padded.shape[1] // 3 - 2):
        for row in range(3):
            for value in range(9):
                patches[np.uint64(x), 9 * row + value] = padded[np.uint64(y + row), np.uint64(3 * x + value)]


@threaded
@kernel
def convolve(share: Share, padded: Array, weights: Array, out: Array, room: Array) -> None:
    """The width must be at least ROWS."""
    images, height, width, channels = out.shape
    patches, step = room[share[0]], room.shape[2]
    for image in range(*slice_of(share, images)):
        for y in range(height):
            gather(padded[image], y, patches)
            for next_x in range(0, width, ROWS):
                x = min(next_x, width - ROWS)  # The last piece overlaps the one before it.
                for panel in range(len(weights)):
                    at = x * channels + panel * PANEL, channels
                    product(patches, (x * step, step, 1), weights[panel], (0, PANEL), out[image, y], at, PATCH, False)


@threaded
@kernel
def add_gradient(share: Share, padded: Array, upstream: Array, to_weights: Array, room: Array) -> None:
    """to_weights: each image's own, since one long sum would lose digits. Its PATCH is padded to whole ROWS."""
    images, height, width, channels = upstream.shape
    patches, step = room[share[0]], room.shape[2]
    for image in range(*slice_of(share, images)):
        for y in range(height):
            gather(padded[image], y, patches)
            for panel in range(channels // PANEL):
                for row in range(0, PATCH, ROWS):
                    product(
                        patches, (row, 1, step),
                        upstream[image, y], (panel * PANEL, channels),
                        to_weights[image, panel], (row * PANEL, PANEL),
                        width, True,
                    )  # fmt: skip
