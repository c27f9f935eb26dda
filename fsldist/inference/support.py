"""A classifier's photos, as features."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fsldist.common.errors import UserError, listing, unknown
from fsldist.data.names import clean
from fsldist.inference.labels import Label, label_order, spelling
from fsldist.inference.limits import MOST_PHOTOS_WITH_DETAILS, check_count


class Member(NamedTuple):
    label: Label
    pixel_hash: str
    name: str
    perceptual_hash: str = ""
    """Photos of format 1 have none."""
    tuned_on: bool = False
    """Whether the backbone was fine-tuned on it. It then says nothing about new photos."""

    @property
    def full_name(self) -> str:
        return f"{self.name}#{self.pixel_hash[:8]}"


Embedded = list[tuple[Member, Tensor]]


@dataclass(frozen=True, eq=False)
class Support:
    members: list[Member]
    """By class and then by content, so that the order in which photos came does not matter."""
    features: Tensor
    """[photos, positions, channels], as the `Extractor` makes them."""
    local: bool = False
    """Whether they are for a head on descriptors."""

    @classmethod
    def of(cls, photos: Iterable[tuple[Member, Tensor]], local: bool = False) -> "Support":
        """A photo counts once in its class. A label joins an earlier one of the same text, as a folder `7` does 7."""
        labels: dict[str, Label] = {}
        unique: dict[tuple[tuple[bool, Label], str], tuple[Member, Tensor]] = {}
        for member, features in photos:
            label = labels.setdefault(str(member.label), member.label)
            unique.setdefault((label_order(label), member.pixel_hash), (member._replace(label=label), features))
        ordered = [unique[key] for key in sorted(unique)]
        classes = sorted(set(labels.values()), key=label_order)
        if len(classes) < 2:
            raise UserError(f"A classifier needs photos of two classes or more, and would have {classes}.")
        check_count("classes", len(classes))
        spellings: dict[str, Label] = {}
        for name in classes:
            if (other := spellings.setdefault(spelling(name), name)) != name:
                raise UserError(f"Are {other!r} and {name!r} one class? Give them one name, or two that differ more.")
        # Details are kept only if all photos have them.
        positions = min(len(x) for _, x in ordered) if local or len(ordered) <= MOST_PHOTOS_WITH_DETAILS else 1
        return cls([member for member, _ in ordered], torch.stack([x[:positions] for _, x in ordered]), local)

    @property
    def photos(self) -> Embedded:
        return list(zip(self.members, self.features, strict=True))

    @functools.cached_property
    def classes(self) -> list[Label]:
        return list(dict.fromkeys(member.label for member in self.members))

    @functools.cached_property
    def labels(self) -> Tensor:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers[member.label] for member in self.members])

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the photos, each different: cameras use a file name again, and those that share one get their hash."""
        uses = Counter([member.name for member in self.members] + list(map(str, self.classes)))
        return [member.name if uses[member.name] == 1 else member.full_name for member in self.members]

    def without(self, names: Sequence[Label]) -> Embedded:
        """The photos, less the named classes and photos."""
        of_class, of_photo = defaultdict(list), defaultdict(list)
        for row, member in enumerate(self.members):
            of_class[str(member.label)].append(row)
            of_photo[member.name].append(row)
            of_photo[member.full_name].append(row)
        unwanted = set()
        for name in (clean(str(name)).removesuffix("/") for name in names):
            if name not in of_class and name not in of_photo:
                raise unknown("class or photo", name, [*of_class, *self.names])
            if name not in of_class and len(rows := of_photo[name]) > 1:
                choices = listing(repr(self.names[row]) for row in rows)
                raise UserError(f"{len(rows)} photos are called {name!r}. Name those to remove:{choices}")
            unwanted.update(of_class.get(name) or of_photo[name])
        return [photo for row, photo in enumerate(self.photos) if row not in unwanted]
