"""Which classes of a split a model was trained on: by their names, or because they hold the same images."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsldist.data.looks import SAMPLES, Looks, alike, all_looks, as_looks, sampled_looks
from fsldist.data.manifest import Dataset, Split
from fsldist.data.names import Matcher, loose

SHARE_OF_A_COPY = 0.25
FEWEST_OF_A_COPY = 3
"""Classes with fewer images in common are different classes. Those of the benchmarks have one or two."""
COUNTER = re.compile(r"([^\W\d_]*)[\s._-]*(\d{1,7})|(class|label|category)[\s._-]*[a-z]", re.IGNORECASE)


class ClassImages(NamedTuple):
    """What is known of one training class's images."""

    hashes: NDArray[np.uint64]
    looks: Looks

    @classmethod
    def from_text(cls, hashes: str, looks: str = "") -> "ClassImages":
        return cls(np.frombuffer(bytes.fromhex(hashes), np.uint64), as_looks(bytes.fromhex(looks)))

    def as_text(self) -> dict[str, str]:
        """A sample, for a run's record."""
        return {"hashes": self.hashes[:SAMPLES].tobytes().hex(), "looks": self.looks.tobytes().hex()}


def images_of(split: Split, with_looks: bool) -> list[ClassImages]:
    hashes = np.split(split.hashes, np.cumsum(split.counts)[:-1])
    looks = sampled_looks(split) if with_looks else [as_looks(b"")] * len(hashes)
    return list(map(ClassImages, hashes, looks))


@dataclass(frozen=True)
class TrainingClasses:
    marks: Mapping[str, str]
    """Each name, with the hash of one image."""
    images: Sequence[ClassImages] = ()
    counters_count: bool = False
    """Whether names such as `17` are taken to be the same classes in the other data."""

    def seen_in(self, split: Split) -> list[str]:
        counters = set() if self.counters_count else _counters(self.marks) | _counters(split.classes)
        match = Matcher(name for name in self.marks if name not in counters)
        copies = _copies(split, self.images)
        return [name for n, name in enumerate(split.classes) if n in copies or (name not in counters and match(name))]

    def without(self, training: Split) -> "TrainingClasses":
        """Those of the runs that came before the one on `training`."""
        own = training.marked_classes
        first_hashes = set(training.hashes[np.cumsum(training.counts) - training.counts].tolist())
        images = [each for each in self.images if int(each.hashes[0]) not in first_hashes]
        return TrainingClasses({name: mark for name, mark in self.marks.items() if name not in own}, images)

    @property
    def has_looks(self) -> bool:
        return any(len(images.looks) for images in self.images)

    def is_unsure_of(self, split: Split) -> bool:
        """Whether a class could be a training class at another size, with nothing to tell it by."""
        return not (self.has_looks or self.counters_count) and bool(_counters(split.classes) & self.marks.keys())


def copies_within(data: Dataset, split: Split) -> list[str]:
    """The classes that are copies of training classes of the same data."""
    training = data.splits.get("train")
    copies = _copies(split, images_of(training, with_looks=False)) if training else set()
    return [split.classes[number] for number in sorted(copies)]


def how_to_leave_out(data: Dataset, classes: Sequence[str]) -> str:
    words = ["fsldist", "prepare", str(data.root), "--out", "NEW", "--size", str(data.description.size), "--leave-out"]
    return f"This makes the same data without them:\n{shlex.join([*words, *classes])}"


def _counters(names: Iterable[str]) -> set[str]:
    """The names that only count, such as `17` and `class_3`, and so say nothing across data sets.

    Any word does as `class` does, if several classes share it and their numbers run on. `Boeing 737` is a name.
    """
    numbers: dict[str, dict[str, int]] = defaultdict(dict)
    for name in names:
        if counter := COUNTER.fullmatch(name):
            numbers[loose(counter[1] or counter[3] or "")][name] = int(counter[2] or 0)
    found: set[str] = set()
    for word, named in numbers.items():
        run_on = len(named) >= 3 and max(named.values()) - min(named.values()) < 5 * len(named)
        if run_on or word in ("", "class", "label", "category"):
            found |= named.keys()
    return found


def _is_copy(shared: int, images: int) -> bool:
    return shared >= min(images, max(FEWEST_OF_A_COPY, SHARE_OF_A_COPY * images))


def _copies(split: Split, training: Sequence[ClassImages]) -> set[int]:
    """The classes that consist in good part of training images, or hold a good part of a training class's."""
    if not training:
        return set()
    copies: set[int] = set()
    is_trained_on = np.isin(split.hashes, np.concatenate([images.hashes for images in training]))
    shared = np.flatnonzero(is_trained_on)
    looks = all_looks(split) if any(len(images.looks) for images in training) else None
    for images in training:
        same = shared[np.isin(split.hashes[shared], images.hashes)]
        copies |= {
            n for n, count in Counter(split.labels[same].tolist()).items() if _is_copy(count, len(images.hashes))
        }
        matches = [alike(look, looks) for look in images.looks] if looks is not None else []
        holders = Counter(number for rows in matches for number in set(split.labels[rows].tolist()))
        copies |= {number for number, count in holders.items() if _is_copy(count, len(images.looks))}
        for rows in matches:
            is_trained_on[rows] = True
    counts = np.bincount(split.labels[is_trained_on], minlength=len(split.classes))
    return copies | {number for number, count in enumerate(counts.tolist()) if _is_copy(count, split.counts[number])}
