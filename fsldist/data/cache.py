"""Decode once: a split's shards become one memory-mapped uint8 array on each node that has room for it."""

import errno
import functools
import itertools
import math
import os
import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.common.messages import progress
from fsldist.common.notices import Notice, notify
from fsldist.common.parallel import chunks, map_on_cores
from fsldist.common.storage import cache_folder, replacing
from fsldist.data.images import decode_stored
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images, shard_stamp, verified_bytes
from fsldist.data.streaming import ShardImages
from fsldist.data.transforms import Transform

SHARE_OF_FREE_DISK = 0.8
"""Checkpoints may need the rest."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

Images = NDArray[np.uint8] | ShardImages


def decoded(split: Split, transform: Transform, every: int = 1) -> Images:
    """[images, side, side, 3] of each n-th image, to index with an array of rows.

    Of processes that ask at once, one does the work.
    """
    folder = cache_folder() / "decoded-images"
    folder.mkdir(parents=True, exist_ok=True)
    thinning = f"-every{every}" if every > 1 else ""
    path = folder / f"{split.fingerprint}-{transform.name}{thinning}.uint8"
    shape = (math.ceil(len(split) / every), transform.side, transform.side, 3)
    size = math.prod(shape)
    verified = folder / f"{fingerprint([shard_stamp(split.root, shard) for shard in split.shards])}.verified"
    with FileLock(path.with_suffix(".lock")):
        if path.exists() and path.stat().st_size == size:
            if not verified.exists():
                for shard in split.shards:
                    verified_bytes(split.root, shard)
        elif not _fill_if_it_fits(path, split, transform, every, size):
            too_large = f"Decoded, the {split.name} split takes {size / 1e6:,.0f} MB, too much for {folder.parent}."
            notify(Notice(f"streaming {split.fingerprint}", f"{too_large} It is read from its shards instead."))
            return ShardImages(split, transform, every, folder)
        verified.touch()
        return np.memmap(path, np.uint8, "r", shape=shape)


def _room(folder: Path) -> float:
    room = SHARE_OF_FREE_DISK * shutil.disk_usage(folder).free
    if limit := os.environ.get("FSLDIST_CACHE_GB"):
        try:
            return min(room, float(limit) * 1e9 - sum(file.stat().st_size for file in folder.glob("*.uint8")))
        except ValueError:
            raise UserError(f"FSLDIST_CACHE_GB must be a number, such as 50 or 0.5, not {limit!r}.") from None
    return room


def _fill_if_it_fits(path: Path, split: Split, transform: Transform, every: int, size: int) -> bool:
    for left_by_a_kill in path.parent.glob(f".{path.name}.*.partial"):
        left_by_a_kill.unlink()
    if size > _room(path.parent):
        return False
    try:
        _fill(path, split, transform, every, size)
    except OSError as error:  # A quota does not show in the free space, and others may fill the disk meanwhile.
        if error.errno in NO_ROOM:
            return False
        raise
    return True


def _decode(transform: Transform, files: list[bytes]) -> bytes:
    return b"".join(transform(decode_stored(content)).tobytes() for content in files)


def _fill(path: Path, split: Split, transform: Transform, every: int, size: int) -> None:
    files = itertools.islice(
        (file for shard in split.shards for file in read_images(split.root, shard)), 0, None, every
    )
    # Written, not mapped: a full disk is then an error and not a bus fault.
    with replacing(path) as file, progress(f"Decoding {split.name}", len(split)) as advance:
        for pixels in map_on_cores(functools.partial(_decode, transform), chunks(files, len)):
            file.write(pixels)
            advance(file.tell() * len(split) // size)
