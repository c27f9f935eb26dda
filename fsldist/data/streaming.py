"""Images straight from their shards, for a split that is too large to keep decoded."""

import contextlib
import functools
import io
import math
import tarfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsldist.common.errors import UserError
from fsldist.common.messages import progress
from fsldist.common.parallel import ahead, usable_cores
from fsldist.common.storage import Location, replacing
from fsldist.data.images import decode_stored
from fsldist.data.manifest import Shard, Split
from fsldist.data.shards import REMEDY, verified_bytes
from fsldist.data.transforms import Transform

PLACE = np.dtype([("offset", "<u4"), ("length", "<u4"), ("crc", "<u4")])
"""Where an image lies in its shard, and the checksum that it had when the whole shard was verified."""
MOST_THREADS = 32
SHARDS_AT_ONCE = 2
OPEN_SHARDS = 256


class ShardImages:
    """Stands in for the decoded array [images, side, side, 3], with the very same pixels, in any order."""

    def __init__(self, split: Split, transform: Transform, every: int, index_folder: Path) -> None:
        """Of each n-th image."""
        self.split, self.transform, self.every = split, transform, every
        self.shape = (math.ceil(len(split) / every), transform.side, transform.side, 3)
        self.nbytes = math.prod(self.shape)
        self.places = np.concatenate(list(_indexes(split, index_folder)))
        self.shard_ends = np.cumsum([shard.images for shard in split.shards])
        self.open: Any = functools.lru_cache(OPEN_SHARDS)(Location.open)
        # Pillow decodes without Python's lock. For an object store, most threads are waiting for an answer.
        self.threads = ThreadPoolExecutor(min(usable_cores(), MOST_THREADS) if split.root.is_local else MOST_THREADS)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        return np.stack(list(self.threads.map(self._image, (rows * self.every).tolist())))

    def _image(self, number: int) -> NDArray[np.uint8]:
        file = self.split.root / self.split.shards[self.shard_ends.searchsorted(number, side="right")].path
        offset, length, crc = self.places[number].item()
        content = self.open(file).read_at(length, offset)
        if zlib.crc32(content) != crc:
            raise UserError(f"The shard {file} was altered since it was first read. {REMEDY}")
        return np.asarray(self.transform(decode_stored(content)))


def _indexes(split: Split, folder: Path) -> Iterator[NDArray[np.void]]:
    index_of = functools.partial(_index, split.root, folder)
    with (
        ThreadPoolExecutor(SHARDS_AT_ONCE) as threads,
        progress(f"Indexing {split.name}", len(split.shards)) as advance,
    ):
        indexes = ahead(lambda shard: threads.submit(index_of, shard), split.shards, SHARDS_AT_ONCE)
        for done, index in enumerate(indexes, start=1):
            advance(done)
            yield index


def _index(root: Location, folder: Path, shard: Shard) -> NDArray[np.void]:
    """A tar file has no table of contents, so each shard is read through once on a node."""
    path = folder / f"{shard.sha256}.index"
    if path.exists() and path.stat().st_size == shard.images * PLACE.itemsize:
        return np.fromfile(path, PLACE)
    content = verified_bytes(root, shard)
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        spans = [(member.offset_data, member.size) for member in tar if not member.name.endswith(".cls")]
    index = np.array([(start, size, zlib.crc32(content[start : start + size])) for start, size in spans], PLACE)
    with contextlib.suppress(OSError), replacing(path) as file:  # With no room at all, each process makes its own.
        file.write(index.tobytes())
    return index
