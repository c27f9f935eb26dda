"""From a source on disk to prepared data."""

from dataclasses import replace
from pathlib import Path

from fsldist.common.parallel import Mapper, map_on_cores
from fsldist.common.storage import Location
from fsldist.data.audit import Audit
from fsldist.data.class_splits import ListedSplitter, Splitter
from fsldist.data.manifest import MANIFEST, Description, open_dataset
from fsldist.data.sources.sample import Hints
from fsldist.data.sources.source import Source
from fsldist.data.writer import check_output, write_dataset


def prepare(
    source: Path,
    out: Location,
    description: Description,
    splitter: Splitter,
    hints: Hints,
    skip_unreadable: bool = False,
    mapper: Mapper = map_on_cores,
) -> Audit:
    check_output(out)
    if isinstance(splitter, ListedSplitter):  # The list says which folders are classes.
        hints = replace(hints, nested=hints.nested or "leaf")
    if (source / MANIFEST).is_file():
        earlier = open_dataset(Location.of(source)).description
        description = replace(description, synthetic=earlier.synthetic, cropped=earlier.cropped)
    with Source(source, hints) as opened:
        return write_dataset(opened.samples(), out, description, splitter, skip_unreadable, opened.account, mapper)
