"""BatchNorm, a sum of branches, max-pooling and leaky ReLU in one pass over the maps.

Maps are [images, height, width, channels], and `branches` has one of each layer to be summed. `window` has the places
of the pixels that are pooled into one, from the first. `affine` is fp32 [branches + 1, channels]: each branch's gain,
and then the bias.
"""

from typing import Any

from numpy.typing import NDArray

from fsldist.models.kernels.threads import Share, slice_of, threaded
from fsldist.models.kernels.vectors import LANES, if_above, kernel, part, read, splat, write

Array = NDArray[Any]
Arrays = tuple[Array, ...]
Window = tuple[int, ...]


@part
def _add_to(sums: Array, at: int, count: int, values: Any) -> None:
    write(sums, at, count, read(sums, at, count) + values)


@part
def _normalised(branches: Arrays, affine: Array, first: int, at: int) -> Any:
    """Of the channels from `first` on, which lie `at` that place of the maps."""
    channels = affine.shape[1]
    count = channels - first
    total = read(affine, len(branches) * channels + first, count)
    for branch in range(len(branches)):
        total = total + read(affine, branch * channels + first, count) * read(branches[branch], at, count)
    return total


@part
def _largest(branches: Arrays, affine: Array, window: Window, first: int, at: int) -> Any:
    """The window's largest value, and which of its pixels is the first to have it."""
    best, winner = _normalised(branches, affine, first, at), splat(0)
    for pixel in range(1, len(window)):
        value = _normalised(branches, affine, first, at + window[pixel])
        best, winner = if_above(value, best, value, best), if_above(value, best, splat(pixel), winner)
    return best, winner


@part
def _only_for(pixel: int, winner: Any, values: Any) -> Any:
    distance = winner - splat(pixel)
    return if_above(distance * distance, splat(0), splat(0), values)


@part
def _rows(share: Share, images: int, height: int) -> range:
    """Those of a thread's images."""
    first, end = slice_of(share, images)
    return range(first * height, end * height)


@part
def _row_in(maps: Array, window: Window, row: int) -> tuple[int, int]:
    """Where a row of the output begins in the maps, and the step between its windows."""
    _, height, width, channels = maps.shape
    side = 1 if len(window) == 1 else 2
    image, y = divmod(row, height // side)
    return (image * height + y * side) * width * channels, side * channels


@threaded
@kernel
def moments(share: Share, maps: Array, sums: Array) -> None:
    """Adds to sums [images, 2, channels] those of the values less the image's first pixel, and of their squares.

    Of the plain values, a large mean would leave fp32 no digits for the variance.
    """
    images, height, width, channels = maps.shape
    for row in _rows(share, images, height):
        image = row // height
        for first in range(0, channels, LANES):
            count = channels - first
            origin = read(maps, image * height * width * channels + first, count)
            total = squares = splat(0)
            for x in range(width):
                value = read(maps, (row * width + x) * channels + first, count) - origin
                total, squares = total + value, squares + value * value
            _add_to(sums, image * 2 * channels + first, count, total)
            _add_to(sums, (image * 2 + 1) * channels + first, count, squares)


@threaded
@kernel
def forward(share: Share, branches: Arrays, window: Window, affine: Array, slope: float, out: Array) -> None:
    images, height, width, channels = out.shape
    for row in _rows(share, images, height):
        start, step = _row_in(branches[0], window, row)
        for x in range(width):
            for first in range(0, channels, LANES):
                best, _ = _largest(branches, affine, window, first, start + x * step + first)
                value = if_above(best, splat(0), best, best * splat(slope))
                write(out, (row * width + x) * channels + first, channels - first, value)


@threaded
@kernel
def gradient_sums(
    share: Share, branches: Arrays, window: Window, affine: Array, slope: float, upstream: Array, sums: Array
) -> None:
    """Adds to sums [images, 3, channels] those of g, the gradient for the normalised sum, and of g times the first
    branch and the last."""
    images, height, width, channels = upstream.shape
    for row in _rows(share, images, height):
        start, step = _row_in(branches[0], window, row)
        for first in range(0, channels, LANES):
            count = channels - first
            total = with_first = with_last = splat(0)
            for x in range(width):
                at = start + x * step + first
                best, winner = _largest(branches, affine, window, first, at)
                g = read(upstream, (row * width + x) * channels + first, count)
                g = if_above(best, splat(0), g, g * splat(slope))
                total = total + g
                for pixel in range(len(window)):
                    here = _only_for(pixel, winner, g)
                    with_first = with_first + here * read(branches[0], at + window[pixel], count)
                    with_last = with_last + here * read(branches[-1], at + window[pixel], count)
            for place, values in enumerate((total, with_first, with_last)):
                _add_to(sums, (row // height * 3 + place) * channels + first, count, values)


@part
def _write_gradients(branches: Arrays, affine: Array, drift: Array, outs: Arrays, first: int, at: int, g: Any) -> None:
    channels = affine.shape[1]
    count = channels - first
    for branch in range(len(branches)):
        factor = read(drift, 2 * branch * channels + first, count)
        offset = read(drift, (2 * branch + 1) * channels + first, count)
        of_statistics = offset + factor * read(branches[branch], at, count)
        write(outs[branch], at, count, of_statistics + g * read(affine, branch * channels + first, count))


@threaded
@kernel
def backward(
    share: Share,
    branches: Arrays,
    window: Window,
    affine: Array,
    slope: float,
    upstream: Array,
    drift: Array,
    outs: Arrays,
) -> None:
    """drift [branches, 2, channels]: the gradient through the batch's statistics is `drift[0] · value + drift[1]`."""
    images, height, width, channels = upstream.shape
    for row in _rows(share, images, height):
        start, step = _row_in(branches[0], window, row)
        for x in range(width):
            for first in range(0, channels, LANES):
                at = start + x * step + first
                best, winner = _largest(branches, affine, window, first, at)
                g = read(upstream, (row * width + x) * channels + first, channels - first)
                g = if_above(best, splat(0), g, g * splat(slope))
                for pixel in range(len(window)):
                    here = _only_for(pixel, winner, g)
                    _write_gradients(branches, affine, drift, outs, first, at + window[pixel], here)
    if len(window) > 1:  # An odd side has pixels that are in no window.
        _, full_height, full_width, _ = branches[0].shape
        for row in _rows(share, images, full_height):
            is_left_out = row % full_height == 2 * height
            for x in range(0 if is_left_out else 2 * width, full_width):
                for first in range(0, channels, LANES):
                    at = (row * full_width + x) * channels + first
                    _write_gradients(branches, affine, drift, outs, first, at, splat(0))
