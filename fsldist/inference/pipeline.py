"""Streaming photos through a model, so that no photo's result depends on the others.

Every batch has one size, padded where it must be, and is worked on by one thread from its files to its result. The
sums then have the same order whatever is sent, and cores are not left waiting for each other within a small batch.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsldist.common.parallel import ahead
from fsldist.data.images import UnreadableImage
from fsldist.inference.photos import Photo


class Outcome(NamedTuple):
    photo: Photo
    values: Tensor
    pixel_hash: str
    error: str | None


def stream(
    photos: Iterable[Photo], size: int, device: torch.device, work: Callable[[Tensor], Tensor]
) -> Iterator[Outcome]:
    """`work` takes pixels [images, size, size, 3] to a row of values for each image."""
    count, threads = max(1, (1 << 20 if device.type == "cuda" else 1 << 14) // size**2), torch.get_num_threads()

    @torch.inference_mode()
    def run(batch: list[Photo]) -> list[Outcome]:
        pixels, errors = np.zeros((count, size, size, 3), np.float32), dict[int, str]()
        for number, photo in enumerate(batch):
            try:
                pixels[number] = photo.pixels(size)
            except UnreadableImage as error:
                errors[number] = str(error)
        values = work(torch.from_numpy(pixels).to(device)).cpu()
        hashes = (hashlib.sha256(image.round().astype(np.uint8).data).hexdigest()[:32] for image in pixels)
        return list(map(Outcome, batch, values, hashes, map(errors.get, range(count))))

    def one_thread() -> None:
        torch.get_num_threads()  # Torch sets a thread up on its first call, which would undo the next line.
        torch.set_num_threads(1)

    remaining = iter(photos)
    batches = iter(lambda: list(itertools.islice(remaining, count)), [])
    pool = ThreadPoolExecutor(threads, initializer=one_thread)
    try:
        for outcomes in ahead(lambda batch: pool.submit(run, batch), batches, 2 * threads):
            yield from outcomes
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # The workers' setting is also the default of later threads.
