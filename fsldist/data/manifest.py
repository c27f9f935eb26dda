"""Prepared data as it is read: a Parquet manifest beside WebDataset shards."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fsldist.common.errors import UserError, check_format
from fsldist.common.hashing import fingerprint
from fsldist.common.storage import Location

FORMAT_VERSION = 1
MANIFEST = "manifest.parquet"
UNFINISHED = ".unfinished"
SPLITS = ("train", "val", "test")
SCHEMA = pa.schema(
    [
        ("split", pa.string()),
        ("class", pa.string()),
        ("source", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("pixel_hash", pa.binary(16)),
        ("shard", pa.string()),
        ("key", pa.string()),
    ]
)


@dataclass(frozen=True)
class Shard:
    path: str
    images: int
    size: int
    sha256: str


@dataclass(frozen=True)
class Description:
    name: str
    size: int
    """The network's input size in pixels."""
    synthetic: bool = False
    cropped: bool = False
    """Whether images were cut to their bounding boxes."""

    @property
    def title(self) -> str:
        remarks = {"(synthetic)": self.synthetic, "(cropped to boxes)": self.cropped}
        return " ".join([self.name, *(remark for remark, holds in remarks.items() if holds)])


@dataclass(frozen=True, eq=False)
class Split:
    """One split. Its images are numbered in canonical order: by class name, then by content."""

    name: str
    root: Location
    data: Description
    classes: list[str]
    counts: NDArray[np.int64]
    marks: list[str]
    """The hash of each class's first image, by which a class is known under another name."""
    shapes: NDArray[np.int32]
    """[images, 2]: the width and height of each stored image."""
    shards: list[Shard]
    fingerprint: str
    hashes: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The first half of each image's pixel hash."""
    looks: Sequence[str] = ()
    """Of a training split, those of each class's first images, in hexadecimal. Older manifests have none."""
    left_out: frozenset[str] = frozenset()
    """The classes that episodes do not draw."""

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def marked_classes(self) -> dict[str, str]:
        return dict(zip(self.classes, self.marks, strict=True))

    @functools.cached_property
    def drawn_classes(self) -> NDArray[np.int64]:
        return np.flatnonzero([name not in self.left_out for name in self.classes])

    @functools.cached_property
    def labels(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self.classes)), self.counts)


@dataclass(frozen=True)
class Dataset:
    root: Location
    description: Description
    splits: dict[str, Split]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.description.size, {name: s.fingerprint for name, s in self.splits.items()})

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise UserError(f"{self.root} has no {name} split, only {', '.join(self.splits)}.")
        return self.splits[name]


def write_manifest(
    root: Location, description: Description, images: pa.Table, shards: list[Shard], looks: Sequence[str] = ()
) -> None:
    header = {"format": FORMAT_VERSION, "data": asdict(description), "shards": [asdict(s) for s in shards]}
    header["training_looks"] = list(looks)
    buffer = pa.BufferOutputStream()
    pq.write_table(images.replace_schema_metadata({"fsldist": json.dumps(header)}), buffer, write_page_checksum=True)
    (root / MANIFEST).write(buffer.getvalue().to_pybytes())


def read_manifest(root: Location) -> tuple[dict[str, Any], pa.Table]:
    manifest = root / MANIFEST
    if not manifest.exists():
        if (root / UNFINISHED).exists():
            raise UserError(f"The preparation of {root} did not finish. Run its `fsldist prepare` again.")
        raise UserError(f"{root} is not prepared data: it has no {MANIFEST}. Make it with `fsldist prepare`.")
    try:
        images = pq.ParquetFile(pa.BufferReader(manifest.read()), page_checksum_verification=True).read()
        header = json.loads((images.schema.metadata or {})[b"fsldist"])
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise UserError(f"{manifest} is damaged, or is not an fsldist manifest: {error}") from None
    check_format(manifest, header.get("format"), FORMAT_VERSION)
    return header, images


def open_dataset(root: Location) -> Dataset:
    header, images = read_manifest(root)
    description = Description(**header["data"])
    splits = {}
    for name in SPLITS:
        rows = images.filter(pc.field("split") == name)
        if not len(rows):
            continue
        per_class = rows["class"].value_counts()
        counts = per_class.field("counts").to_numpy()
        hashes = b"".join(rows["pixel_hash"].to_pylist())
        splits[name] = Split(
            name=name,
            root=root,
            data=description,
            classes=per_class.field("values").to_pylist(),
            counts=counts,
            marks=[mark.hex() for mark in rows["pixel_hash"].take(np.cumsum(counts) - counts).to_pylist()],
            shapes=np.stack([rows["width"].to_numpy(), rows["height"].to_numpy()], axis=1),
            shards=[Shard(**shard) for shard in header["shards"] if shard["path"].startswith(f"{name}/")],
            fingerprint=fingerprint(counts.tolist(), hashlib.sha256(hashes).hexdigest()),
            hashes=np.frombuffer(hashes, np.uint64)[::2].copy(),
            looks=header.get("training_looks", ()) if name == "train" else (),
        )
    return Dataset(root, description, splits)
