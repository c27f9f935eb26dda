"""Which class a label means, and which split that class is in: by a card, a CSV, the source or a seed."""

import difflib
import functools
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fsldist.common.errors import UserError, listing
from fsldist.data.cards import Card
from fsldist.data.names import Matcher, loose
from fsldist.data.sources.sample import Label
from fsldist.data.tables import read_table

Places = dict[Label, tuple[str, str]]
"""The split and the class name of each label."""


@dataclass
class Splitter:
    """Keeps the source's splits if they are by class. Otherwise it draws a split from the seed."""

    seed: int = 0
    resplit: bool = False
    """Whether to merge the source's splits, whatever they are."""
    leave_out: frozenset[str] = frozenset()
    """Classes of the source that are not wanted."""
    notes: list[str] = field(default_factory=list)

    def wants(self, label: Label) -> bool:
        return True

    def assign(self, counts: Mapping[Label, int]) -> Places:
        splits_of = self._splits_of(counts)
        _refuse_lookalikes(splits_of)
        shared = {name: splits for name, splits in splits_of.items() if len(splits) > 1}
        given = {label.split for label in counts}
        # A source that is all `train`, as many on Hugging Face are, has not been split.
        if not self.resplit and not shared and None not in given and given != {"train"}:
            return {label: (str(label.split), label.name) for label in counts}
        if not self.resplit and shared and 2 * len(shared) <= len(splits_of):
            lines = (f"{name!r} is in {' and '.join(sorted(map(str, s)))}" for name, s in shared.items())
            raise UserError(
                f"A class may be in one split only:{listing(lines)}\n"
                "Move them, give --splits, or pass --resplit to merge the splits and draw new ones."
            )
        if shared:
            self.notes.append("The source is split by image. Its splits were merged, to be split by class.")
        drawn = self._draw(splits_of)
        return {label: (drawn[label.name], label.name) for label in counts}

    def _splits_of(self, labels: Iterable[Label]) -> dict[str, set[str | None]]:
        splits_of: dict[str, set[str | None]] = defaultdict(set)
        for label in labels:
            splits_of[label.name].add(label.split)
        kinds = {frozenset(splits) for splits in splits_of.values()}
        numbered = all(name.isdigit() for name in splits_of)
        if numbered and len(kinds) > 1 and max(map(len, kinds)) > 1 and not self.resplit:
            raise UserError(
                "The classes are numbers, and the source's splits share some of them but not all: each split may "
                "count its own classes from the start. Name the classes apart or, if a number is one class "
                "everywhere, pass --resplit."
            )
        return splits_of

    def _draw(self, names: Iterable[str]) -> dict[str, str]:
        order = sorted(names, key=lambda name: hashlib.sha256(f"{self.seed} {loose(name)}".encode()).digest())
        if len(order) < 6:
            self.notes.append("Fewer than six classes cannot fill three splits, so all are test classes.")
            return dict.fromkeys(order, "test")
        val, test = (max(round(share * len(order)), min(5, len(order) // 3)) for share in (0.16, 0.2))
        self.notes.append(f"The classes were split at random, with seed {self.seed}.")
        return dict(zip(order, ["test"] * test + ["val"] * val + ["train"] * (len(order) - val - test), strict=True))


def _refuse_lookalikes(names: Iterable[str]) -> None:
    alike = defaultdict(list)
    for name in names:
        alike[loose(name)].append(name)
    if groups := [" and ".join(map(repr, sorted(group))) for group in alike.values() if len(group) > 1]:
        raise UserError(
            f"These labels differ only in letter case or separators:{listing(groups)}\n"
            "Rename them, or give --splits: list one spelling to merge them, or each to keep them apart."
        )


class ListedSplitter(Splitter):
    """Follows a list of classes. Labels that are not on it are left out."""

    def __init__(
        self,
        origin: str,
        rows: Iterable[tuple[str, str]],
        aliases: Mapping[str, str] | None = None,
        resplit: bool = False,
    ) -> None:
        super().__init__(resplit=resplit)
        self.origin = origin
        self.split_of: dict[str, str] = {}
        for split, name in rows:
            if self.split_of.setdefault(name, split) != split:
                raise UserError(
                    f"{origin} has {name!r} in both {self.split_of[name]} and {split}. A class has one split."
                )
        matcher = Matcher(self.split_of, aliases)
        # A nested folder is a name with a slash in it, or a class within a group.
        self.match = functools.cache(lambda name: matcher(name) or matcher(name.rpartition("/")[2]))
        self.unlisted: set[str] = set()

    @classmethod
    def from_csv(cls, path: Path, resplit: bool = False) -> "ListedSplitter":
        rows = [(row["split"], row["class"]) for _, row in read_table(str(path), path.read_bytes(), ("split", "class"))]
        if not rows:
            raise UserError(f"{path} lists no classes.")
        return cls(str(path), rows, resplit=resplit)

    def wants(self, label: Label) -> bool:
        if not self.match(label.name):
            self.unlisted.add(label.name)
        return label.name not in self.unlisted

    def assign(self, counts: Mapping[Label, int]) -> Places:
        spellings = defaultdict(set)
        for name in self._splits_of(counts):
            spellings[str(self.match(name))].add(name)
        if missing := [name for name in self.split_of if name not in spellings]:
            raise UserError(
                f"The source lacks {len(missing)} of the {len(self.split_of)} classes of {self.origin}:"
                f"{listing(map(self._missing, missing), 20)}"
            )
        for name, labels in spellings.items():
            if len({loose(label) for label in labels}) > 1:
                raise UserError(
                    f"Several labels could be the class {name!r} of {self.origin}:{listing(map(repr, sorted(labels)))}"
                )
        names = {label: str(self.match(label.name)) for label in counts}
        return {label: (self.split_of[name], self._spelling(name, spellings[name])) for label, name in names.items()}

    def _spelling(self, listed: str, labels: set[str]) -> str:
        """The source's, so that how the list was typed changes nothing."""
        return min(labels)

    def _missing(self, name: str) -> str:
        nearest = difflib.get_close_matches(name, sorted(self.unlisted)[:2000], n=1, cutoff=0.8)
        return repr(name) + (f" (the source has {nearest[0]!r})" if nearest else "")


class BenchmarkSplitter(ListedSplitter):
    """Follows a card, and refuses a source that is not that benchmark."""

    def __init__(self, card: Card, resplit: bool = False) -> None:
        rows = [(split, name) for split, names in card.classes.items() for name in names]
        super().__init__(card.name, rows, card.aliases, resplit)
        self.card = card

    def _spelling(self, listed: str, labels: set[str]) -> str:
        """The card's, so that every copy of a benchmark gives one fingerprint."""
        return listed

    def wants(self, label: Label) -> bool:
        return label.anonymous or super().wants(label)

    def assign(self, counts: Mapping[Label, int]) -> Places:
        card = self.card
        if any(label.anonymous for label in counts):
            places = {label: (str(label.split), label.name) for label in counts}
            self.notes.append("The source does not name its classes, so only its counts were checked against the card.")
        else:
            places = super().assign(counts)
        images: Counter[tuple[str, str]] = Counter()
        for label, place in places.items():
            images[place] += counts[label]

        classes = Counter(split for split, _ in images)
        wrong = [
            f"{split} has {classes[split]} classes, not {len(names)}"
            for split, names in card.classes.items()
            if classes[split] != len(names)
        ]
        if images.total() != card.images:
            wrong.append(
                f"it has {images.total():,} images, not {card.images:,} "
                f"({min(images.values())} to {max(images.values())} a class)"
            )
        if card.images_per_class:
            wrong += [
                f"{name!r} has {n} images, not {card.images_per_class}"
                for (_, name), n in sorted(images.items())
                if n != card.images_per_class
            ]
        if wrong:
            raise UserError(
                f"The source is not {card.name}:{listing(wrong, 20)}\n{card.obtain}\n"
                "To use these images as a data set of your own, leave out --benchmark."
            )
        return places
