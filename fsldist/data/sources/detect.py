"""Finds the reader for a source."""

import pickle
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from fsldist.common.errors import UserError, listing
from fsldist.data.sources import arrays, cars, cifar, cub, dogs, folders, label_files, parquet, shards
from fsldist.data.sources.archives import ARCHIVE_ERRORS
from fsldist.data.sources.sample import Hints, Sample
from fsldist.data.sources.tree import Tree

Reader = Callable[[Tree, Hints], Iterator[Sample] | None]
"""Returns None if the tree does not have its layout."""

# The more particular layouts come first.
READERS: dict[str, Reader] = {
    "prepared data": shards.read_prepared,
    "Parquet": parquet.read,
    "CUB-200-2011": cub.read,
    "Stanford Cars": cars.read,
    "Stanford Dogs": dogs.read,
    "CIFAR-100": cifar.read,
    "pickled arrays": arrays.read,
    "WebDataset shards": shards.read,
    "images with label files": label_files.read,
    "class folders": folders.read,
}
MALFORMED = (KeyError, IndexError, TypeError, ValueError, ParseError, pickle.UnpicklingError, pa.ArrowException)


def _with_box(sample: Sample) -> Sample:
    if sample.box is None:
        raise UserError(
            f"--crop needs a box for every image, and {sample.source!r} has none. Boxes come with the "
            "official layouts of CUB-200-2011, Stanford Dogs (annotation.tar) and Stanford Cars."
        )
    return sample


def read_source(tree: Tree, hints: Hints) -> Iterator[Sample]:
    layout = "a source"
    try:
        # Archives are entered only where the loose files make no source: one may lie beside its unpacked copy.
        while True:
            for layout, reader in READERS.items():  # noqa: B007
                if (samples := reader(tree, hints)) is not None:
                    yield from map(_with_box, samples) if hints.crop else samples
                    return
            if not tree.enter_archives():
                break
    except UserError:
        raise
    except (*MALFORMED, *ARCHIVE_ERRORS) as error:
        raise UserError(f"{tree.path} looks like {layout}, but cannot be read so: {error!r}") from None
    held = f"It holds:{listing(map(repr, tree.files), 5)}" if tree.files else "It is empty."
    raise UserError(
        f"Found no images with classes in {tree.path}. Put each class in a folder of its own, "
        f"or add a CSV with the columns filename and class. {held}"
    )
