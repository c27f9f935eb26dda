"""Streaming photos through a model, so that no photo's result depends on the others.

Every batch has one size, and is padded where it must be, so that the sums have the same order whatever is sent. On the
CPU one thread takes a batch from its files to its result, and cores are not left waiting for each other within a small
batch. For a GPU the threads only decode, and it gets one batch at a time.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsldist.common.memory import in_batches_that_fit
from fsldist.common.parallel import ahead
from fsldist.data.images import UnreadableImage
from fsldist.inference.perceptual_hash import perceptual_hash
from fsldist.inference.photos import Photo, Reading

PIXELS_A_BATCH = {"cpu": 1 << 14, "cuda": 1 << 20}
MOST_DECODERS = 16
"""For a GPU. Each holds two batches, of 12 MB each."""


class Decoded(NamedTuple):
    photo: Photo
    error: str | None = None
    pixel_hash: str = ""
    perceptual_hash: str = ""


Processed = tuple[Decoded, Tensor]


def stream(
    photos: Iterable[Photo],
    reading: Reading,
    device: torch.device,
    work: Callable[[Tensor], Tensor],
    hashed: bool = False,
) -> Iterator[Processed]:
    """`work` takes pixels [images, size, size, 3] to a row of values for each image."""
    count = fitting = max(1, PIXELS_A_BATCH[device.type] // reading.transform.size**2)

    @torch.no_grad()  # Not inference mode, in which a head could not turn gradients on.
    def finish(decoded: list[Decoded], pixels: Tensor) -> list[Processed]:
        def in_parts(part_size: int) -> Tensor:
            nonlocal fitting
            fitting = part_size  # Later batches start from what fitted.
            return torch.cat([work(part.to(device)).cpu() for part in pixels.split(part_size)])

        return list(zip(decoded, in_batches_that_fit(in_parts, fitting), strict=False))  # Without the padding.

    def decode(batch: list[Photo]) -> tuple[list[Decoded], Tensor]:
        return _decode(batch, count, reading, hashed)

    remaining, threads = iter(photos), torch.get_num_threads()
    batches = iter(lambda: list(itertools.islice(remaining, count)), [])
    if device.type == "cpu":
        for outcomes in _on_threads(lambda batch: finish(*decode(batch)), batches, threads):
            yield from outcomes
    else:
        for decoded, pixels in _on_threads(decode, batches, min(threads, MOST_DECODERS)):
            yield from finish(decoded, pixels)


def _decode(batch: list[Photo], count: int, reading: Reading, hashed: bool) -> tuple[list[Decoded], Tensor]:
    """The pixels are padded to `count` images."""
    size = reading.transform.size
    pixels, decoded = np.zeros((count, size, size, 3), np.float32), []
    for image, photo in zip(pixels, batch, strict=False):
        try:
            image[:] = photo.pixels(reading)
        except UnreadableImage as error:
            decoded.append(Decoded(photo, str(error)))
            continue
        if hashed:
            decoded.append(Decoded(photo, None, pixel_hash(image), perceptual_hash(image.round())))
        else:
            decoded.append(Decoded(photo))
    return decoded, torch.from_numpy(pixels)


def pixel_hash(pixels: NDArray[np.float32]) -> str:
    return hashlib.sha256(pixels.round().astype(np.uint8, order="C").data).hexdigest()[:32]


def _on_threads[Output](
    function: Callable[[list[Photo]], Output], batches: Iterable[list[Photo]], threads: int
) -> Iterator[Output]:
    def one_thread() -> None:
        torch.get_num_threads()  # Torch sets a thread up on its first call, which would undo the next line.
        torch.set_num_threads(1)

    before, pool = torch.get_num_threads(), ThreadPoolExecutor(threads, initializer=one_thread)
    try:
        yield from ahead(lambda batch: pool.submit(function, batch), batches, 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)  # The workers' setting is also the default of later threads.
