"""A folder or file of labelled images, in any layout: its samples, and the account of how they were found."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from fsldist.common.errors import UserError, few, listing
from fsldist.data.images import UnreadableImage
from fsldist.data.names import clean
from fsldist.data.sources import arrays, cars, cifar, cub, dogs, image_files, parquet, shards
from fsldist.data.sources.account import Account
from fsldist.data.sources.archives import ARCHIVE_ERRORS
from fsldist.data.sources.sample import Hints, Label, Sample, why_no_class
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
    "image files": image_files.read,
}
WITH_A_CHOICE_OF_LABELS = ("Parquet", "image files")
MALFORMED = (KeyError, IndexError, TypeError, ValueError, ParseError, pickle.UnpicklingError, pa.ArrowException)


class Source:
    def __init__(self, path: Path, hints: Hints) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        self.tree, self.hints = Tree(path), hints
        self.layout = "a source"
        self.counts: Counter[Label] = Counter()

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self.tree.close()

    def samples(self) -> Iterator[Sample]:
        """To be read once. A sample with no label has the reason for that as its content."""
        is_empty = True
        try:
            for sample in self._detect():
                is_empty = False
                yield self._counted(sample)
        except UserError:
            raise
        except (*MALFORMED, *ARCHIVE_ERRORS) as error:
            raise UserError(f"{self.tree.path} looks like {self.layout}, but cannot be read so: {error!r}") from None
        if is_empty:
            raise self._no_classes()

    def account(self) -> Account:
        """Whole once the samples have been read."""
        origins = self.tree.labels_from
        more = f" and {len(origins) - 4:,} more tables" if len(origins) > 4 else ""
        layout = f"{self.layout}, with classes from {', '.join(origins[:4])}{more}" if origins else self.layout
        return Account(layout, dict(self.counts), self.tree.passed_over())

    def _detect(self) -> Iterator[Sample]:
        # Archives are entered only where the loose files make no source: one may lie beside its unpacked copy.
        while True:
            for layout in WITH_A_CHOICE_OF_LABELS if self.hints.chooses_labels else READERS:
                self.layout = layout
                if (samples := READERS[layout](self.tree, self.hints)) is not None:
                    return samples
            if not self.tree.enter_archives():
                raise self._no_classes()

    def _counted(self, sample: Sample) -> Sample:
        if not sample.label:
            has_reason = isinstance(sample.content, UnreadableImage)
            return sample if has_reason else Sample(sample.source, None, UnreadableImage(why_no_class(())))
        if self.hints.crop and sample.box is None:
            raise UserError(
                f"--crop needs a box for every image, and {sample.source!r} has none. Boxes come with the "
                "official layouts of CUB-200-2011, Stanford Dogs (annotation.tar) and Stanford Cars."
            )
        label = Label(clean(sample.label.name), sample.label.split, sample.label.anonymous)
        if not isinstance(sample.content, UnreadableImage):
            self.counts[label] += 1
        return Sample(sample.source, label, sample.content, sample.box, sample.file)

    def _no_classes(self) -> UserError:
        tree, hints = self.tree, self.hints
        if hints.label_column or hints.labels not in (None, "folders"):
            wanted = f"has the column {hints.label_column!r}" if hints.label_column else f"fits --labels {hints.labels}"
            advice = f"No table of its images {wanted} and gives classes."
        else:
            advice = "Put each class in a folder of its own, or add a CSV with the columns filename and class."
        images = [f"{len(tree.images):,} images, such as {few(tree.images, 2)}"] if tree.images else []
        is_image = set(tree.images)
        others = [f"{name!r}: {reason}" for name, reason in tree.passed_over().items() if name not in is_image]
        held = f"It holds:{listing(images + others, 8)}" if images or others else "It is empty."
        return UserError(f"Found no images with classes in {tree.path}. {advice} {held}")
