"""Converted images in a temporary file, until all are known and can be written in canonical order."""

import functools
import sys
from collections.abc import Iterable
from typing import IO, NamedTuple

import numpy as np

from fsldist.common.errors import UserError
from fsldist.common.messages import progress
from fsldist.common.parallel import Mapper, chunks
from fsldist.data.images import StoredImage, UnreadableImage, for_shard
from fsldist.data.names import clean
from fsldist.data.sources.sample import Label, Sample

MAX_IMAGES = 20_000_000


class Spooled(NamedTuple):
    """Sorts by content, which is the canonical order within a class."""

    pixel_hash: bytes
    source: str
    width: int
    height: int
    extension: str
    offset: int
    length: int


def _weight(sample: Sample) -> int:
    return sample.content.nbytes if isinstance(sample.content, np.ndarray) else sys.getsizeof(sample.content)


def _convert(shorter_side: int, samples: list[Sample]) -> list[tuple[str, Label | None, StoredImage | str]]:
    def convert(sample: Sample) -> StoredImage | str:
        if isinstance(sample.content, UnreadableImage):
            return str(sample.content)
        try:
            return for_shard(sample.content, shorter_side, sample.box) if sample.label else "it is in no class"
        except UnreadableImage as error:
            return str(error)

    return [(clean(sample.source), sample.label, convert(sample)) for sample in samples]


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.images: dict[Label, list[Spooled]] = {}
        self.unreadable: list[tuple[str, str]] = []
        """Each source, with what is wrong with it."""

    def fill(self, samples: Iterable[Sample], shorter_side: int, mapper: Mapper) -> None:
        count = 0
        with progress("Reading images", None) as advance:
            for chunk in mapper(functools.partial(_convert, shorter_side), chunks(samples, _weight)):
                for source, label, image in chunk:
                    if isinstance(image, str):
                        self.unreadable.append((source, image))
                    else:
                        assert label
                        self._add(source, label._replace(name=clean(label.name)), image)
                if (count := count + len(chunk)) > MAX_IMAGES:
                    raise UserError(f"The source is past the limit of {MAX_IMAGES:,} images.")
                advance(count)

    def _add(self, source: str, label: Label, image: StoredImage) -> None:
        place = self.file.tell(), self.file.write(image.content)
        spooled = Spooled(image.pixel_hash, source, image.width, image.height, image.extension, *place)
        self.images.setdefault(label, []).append(spooled)

    def content(self, image: Spooled) -> bytes:
        self.file.seek(image.offset)
        return self.file.read(image.length)
