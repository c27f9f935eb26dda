"""Decode once: a split's shards become one memory-mapped uint8 array on each node."""

import functools
import itertools
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.common.messages import progress
from fsldist.common.parallel import chunks, map_on_cores
from fsldist.common.storage import cache_folder, replacing
from fsldist.data.images import decode_stored
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images, shard_stamp, verified_bytes

TEST_MARGIN = 92 / 84
TRAINING_MARGIN = 1.5


@dataclass(frozen=True)
class Transform:
    """How stored images become squares of `side` pixels.

    An image that has the input size is kept as it is (in the top left corner of a larger square).
    Of any other, `centre` keeps the centre crop that is tested, and `whole` all of it, to crop from.
    """

    kind: Literal["centre", "whole"]
    size: int
    side: int

    def __call__(self, image: Image.Image) -> Image.Image:
        square = (self.side, self.side)
        if image.size == (self.size, self.size):
            return image if self.side == self.size else image.crop((0, 0, *square))
        if self.kind == "whole":
            return image.resize(square, Image.Resampling.BILINEAR)
        extent = min(image.size) / TEST_MARGIN
        left, top = (image.width - extent) / 2, (image.height - extent) / 2
        return image.resize(square, Image.Resampling.BILINEAR, (left, top, left + extent, top + extent))


def evaluation_transform(size: int) -> Transform:
    return Transform("centre", size, size)


def training_transform(split: Split, size: int) -> Transform:
    if (split.shapes == size).all():
        return evaluation_transform(size)
    return Transform("whole", size, round(size * TRAINING_MARGIN))


def decoded(split: Split, transform: Transform, every: int = 1) -> NDArray[np.uint8]:
    """[images, side, side, 3] of each n-th image, read-only. Of processes that ask at once, one does the work."""
    folder = cache_folder() / "decoded-images"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{split.fingerprint}-{transform.kind}-{transform.size}{f'-every{every}' * (every > 1)}.uint8"
    shape = (math.ceil(len(split) / every), transform.side, transform.side, 3)
    verified = folder / f"{fingerprint([shard_stamp(split.root, shard) for shard in split.shards])}.verified"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists() or path.stat().st_size != math.prod(shape):
            _fill(path, split, transform, every, math.prod(shape))
        elif not verified.exists():
            for shard in split.shards:
                verified_bytes(split.root, shard)
        verified.touch()
        return np.memmap(path, np.uint8, "r", shape=shape)


def _decode(transform: Transform, files: list[bytes]) -> bytes:
    return b"".join(transform(decode_stored(content)).tobytes() for content in files)


def _fill(path: Path, split: Split, transform: Transform, every: int, size: int) -> None:
    for left_by_a_kill in path.parent.glob(f".{path.name}.*.partial"):
        left_by_a_kill.unlink()
    free = shutil.disk_usage(path.parent).free
    if free < size:
        raise UserError(
            f"The decoded {split.name} split needs {size / 1e9:.1f} GB, and {path.parent} has {free / 1e9:.1f} GB "
            "free. Set FSLDIST_CACHE to a larger disk, or run `fsldist cache --clear`."
        )
    files = itertools.islice(
        (file for shard in split.shards for file in read_images(split.root, shard)), 0, None, every
    )
    # Written, not mapped: a full disk is then an error and not a bus fault.
    with replacing(path) as file, progress(f"Decoding {split.name}", len(split)) as advance:
        for pixels in map_on_cores(functools.partial(_decode, transform), chunks(files, len)):
            file.write(pixels)
            advance(file.tell() * len(split) // size)
