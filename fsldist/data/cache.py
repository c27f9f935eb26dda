"""Decode once: a split's shards become one memory-mapped uint8 array on each node."""

import functools
import itertools
import math
import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.common.messages import progress
from fsldist.common.parallel import chunks, map_on_cores
from fsldist.common.storage import cache_folder, replacing
from fsldist.data.images import decode_stored
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images, shard_stamp, verified_bytes
from fsldist.data.transforms import Transform


def decoded(split: Split, transform: Transform, every: int = 1) -> NDArray[np.uint8]:
    """[images, side, side, 3] of each n-th image, read-only. Of processes that ask at once, one does the work."""
    folder = cache_folder() / "decoded-images"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{split.fingerprint}-{transform.name}{f'-every{every}' * (every > 1)}.uint8"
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
