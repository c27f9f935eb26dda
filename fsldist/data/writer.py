"""The one writer behind every source: samples in; shards, an audit and a manifest out."""

import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from fsldist.common.errors import UserError, listing, unknown
from fsldist.common.messages import progress
from fsldist.common.parallel import Mapper, map_on_cores
from fsldist.common.storage import Location, cache_folder
from fsldist.data.audit import AUDIT, PREVIEW, Audit, audit_images, contact_sheet
from fsldist.data.class_splits import Splitter
from fsldist.data.looks import SAMPLES, look_of
from fsldist.data.manifest import MANIFEST, SCHEMA, SPLITS, UNFINISHED, Description, Shard, write_manifest
from fsldist.data.shards import write_shard
from fsldist.data.sources.account import Account
from fsldist.data.sources.sample import Sample
from fsldist.data.spool import Spool, Spooled

SHARD_IMAGES = 5000
SHARD_BYTES = 128 << 20

Classes = dict[tuple[str, str], list[Spooled]]
"""The images of each (split, class), all in canonical order."""


class ShardMember(NamedTuple):
    class_number: int
    class_name: str
    image: Spooled


def check_output(out: Location) -> None:
    """Only an empty folder, or what an interrupted `prepare` left, is ever written to."""
    names = set(out.names())
    if MANIFEST in names:
        raise UserError(f"{out} holds prepared data already. Delete it, or choose another --out.")
    if names and not (UNFINISHED in names and names <= {UNFINISHED, AUDIT, PREVIEW, *SPLITS}):
        raise UserError(f"{out} holds other files. Choose an empty or new folder for --out.")


def write_dataset(
    samples: Iterable[Sample],
    out: Location,
    description: Description,
    splitter: Splitter,
    skip_unreadable: bool = False,
    account: Callable[[], Account] | None = None,
    mapper: Mapper = map_on_cores,
) -> Audit:
    """The shards are the same, byte for byte, whatever order the samples come in. The manifest is written last."""
    check_output(out)
    left_out: Counter[str] = Counter()

    def wanted() -> Iterator[Sample]:
        for sample in samples:
            if sample.label and (sample.label.name in splitter.leave_out or not splitter.wants(sample.label)):
                left_out[sample.label.name] += 1
            else:
                yield sample

    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:  # The system's own temporary folder may be memory.
        spool = Spool(file)
        spool.fill(wanted(), 2 * description.size, mapper)
        if spool.unreadable and not (skip_unreadable and spool.images):
            lines = listing((f"{source!r}: {reason}" for source, reason in spool.unreadable), 50)
            raise UserError(
                f"{len(spool.unreadable):,} images cannot be used:{lines}\nFix them, or pass --skip-unreadable."
            )
        if absent := [name for name in splitter.leave_out if name not in left_out]:
            raise unknown("class", absent[0], {label.name for label in spool.images})
        classes = _classes(spool, splitter)

        (out / UNFINISHED).write(b"")
        for split in SPLITS:
            (out / split).remove()
        shards, table = _write_shards(out, classes, spool)
        audit = audit_images(classes, spool.unreadable, left_out, account() if account else None, splitter.notes)
        (out / AUDIT).write(audit.to_json())
        (out / PREVIEW).write(contact_sheet(classes, spool))
        write_manifest(out, description, table, shards, _training_looks(classes, spool))
        (out / UNFINISHED).remove()
    return audit


def _classes(spool: Spool, splitter: Splitter) -> Classes:
    places = splitter.assign({label: len(images) for label, images in spool.images.items()})
    if not places:
        raise UserError("The source holds no images.")
    classes: Classes = defaultdict(list)
    for label, images in spool.images.items():
        classes[places[label]] += images
    return {place: sorted(classes[place]) for place in sorted(classes, key=lambda p: (SPLITS.index(p[0]), p[1]))}


def _training_looks(classes: Classes, spool: Spool) -> list[str]:
    sampled = (images[:SAMPLES] for (split, _), images in classes.items() if split == "train")
    return ["".join(look_of(spool.content(image)).hex() for image in images) for images in sampled]


def _shard_members(classes: Classes) -> Iterator[tuple[str, list[ShardMember]]]:
    """Each shard's path and members. Classes are numbered through all splits, the training classes first."""
    for split, group in itertools.groupby(enumerate(classes.items()), key=lambda item: item[1][0][0]):
        paths = (f"{split}/{number:05d}.tar" for number in itertools.count())
        members: list[ShardMember] = []
        size = 0
        for class_number, ((_, name), images) in group:
            for image in images:
                if len(members) == SHARD_IMAGES or size > SHARD_BYTES:
                    yield next(paths), members
                    members, size = [], 0
                members.append(ShardMember(class_number, name, image))
                size += image.length
        yield next(paths), members


def _write_shards(out: Location, classes: Classes, spool: Spool) -> tuple[list[Shard], pa.Table]:
    shards, tables, written = [], [], 0
    with progress("Writing shards", sum(map(len, classes.values()))) as advance:
        for path, members in _shard_members(classes):
            # Our own keys: WebDataset would merge or drop users' names with dots in them.
            keyed = {f"{written + n:08d}": member for n, member in enumerate(members)}
            samples = {
                key: {"cls": b"%d" % member.class_number, member.image.extension: spool.content(member.image)}
                for key, member in keyed.items()
            }
            shards.append(write_shard(out, path, samples))
            place = {"split": path.partition("/")[0], "shard": path}
            rows = [{**place, "class": m.class_name, "key": key, **m.image._asdict()} for key, m in keyed.items()]
            tables.append(pa.Table.from_pylist(rows, SCHEMA))
            written += len(members)
            advance(written)
    return shards, pa.concat_tables(tables)
