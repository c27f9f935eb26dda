"""An image's look: 256 bits that stay nearly the same at another size or JPEG quality, and at nothing else."""

import functools
import io
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsldist.common.parallel import chunks, map_on_cores
from fsldist.common.storage import cache_folder, replacing
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images

SIDE = 32
FREQUENCIES = 16
LOOK_BYTES = FREQUENCIES**2 // 8
MOST_DIFFERENT_BITS = 32
"""Unrelated images differ in about 128."""
SAMPLES = 12
"""The images of a class by which it is known to a run."""

Looks = NDArray[np.uint64]
"""[images, 4]."""


@functools.cache
def _cosines() -> NDArray[np.float32]:
    """The cosine transform without its constant row, which would record brightness."""
    return np.cos(np.pi * np.arange(1, FREQUENCIES + 1)[:, None] * (np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)


def look_of(stored_image: bytes) -> bytes:
    """Whether each low frequency is above their median. All zero for an image with no detail to go by."""
    image = Image.open(io.BytesIO(stored_image), formats=["JPEG", "PNG", "WEBP"])
    image.draft("L", image.size)  # A JPEG's colours then need no decoding.
    grey = np.asarray(image.convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    frequencies = (_cosines() @ (grey - grey.mean()) @ _cosines().T).ravel()
    middle = frequencies.size // 2
    if np.partition(np.abs(frequencies), middle)[middle] < 0.5:
        return bytes(LOOK_BYTES)
    return np.packbits(frequencies > np.partition(frequencies, middle)[middle]).tobytes()


def as_looks(content: bytes) -> Looks:
    return np.frombuffer(content, np.uint64).reshape(-1, LOOK_BYTES // 8)


def alike(look: NDArray[np.uint64], looks: Looks) -> NDArray[np.intp]:
    """Which of `looks` are of the same image as `look`."""
    # The first 64 bits rule out nearly all.
    near = np.flatnonzero(np.bitwise_count(looks[:, 0] ^ look[0]) <= MOST_DIFFERENT_BITS // 2 if look.any() else False)
    return near[np.bitwise_count(looks[near] ^ look).sum(axis=1) <= MOST_DIFFERENT_BITS]


def _looks_of(files: list[bytes]) -> bytes:
    return b"".join(map(look_of, files))


def _files(split: Split) -> Iterator[bytes]:
    return (file for shard in split.shards for file in read_images(split.root, shard))


def _cached(name: str, files: Iterator[bytes]) -> Looks:
    path = cache_folder() / "decoded-images" / name
    if not path.exists():
        with replacing(path) as file:
            file.writelines(map_on_cores(_looks_of, chunks(files, len, most=4096)))
    return as_looks(path.read_bytes())


def all_looks(split: Split) -> Looks:
    return _cached(f"{split.fingerprint}.looks", _files(split))


def sampled_looks(split: Split) -> list[Looks]:
    """Of the first images of each class. They are read from the shards if the manifest is too old to have them."""
    if split.looks:
        return [as_looks(bytes.fromhex(looks)) for looks in split.looks]
    is_sampled = (number < SAMPLES for count in split.counts for number in range(count))
    looks = _cached(f"{split.fingerprint}.first{SAMPLES}.looks", itertools.compress(_files(split), is_sampled))
    return np.split(looks, np.cumsum(np.minimum(split.counts, SAMPLES))[:-1])
