"""A classifier's photos, as features."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fsldist.common.errors import UserError, unknown
from fsldist.data.names import clean
from fsldist.inference.limits import check_count


class Member(NamedTuple):
    label: str
    pixel_hash: str
    name: str


@dataclass(frozen=True, eq=False)
class Support:
    members: list[Member]
    """By class and then by content, so that the order in which photos came does not matter."""
    features: Tensor
    """[photos, positions, channels]."""

    @classmethod
    def of(cls, photos: Iterable[tuple[Member, Tensor]]) -> "Support":
        """A photo counts once in its class: its copy would vouch for it when it is held out."""
        unique: dict[tuple[str, str], tuple[Member, Tensor]] = {}
        for member, features in photos:
            unique.setdefault((member.label, member.pixel_hash), (member, features))
        ordered = [unique[key] for key in sorted(unique)]
        classes = sorted({label for label, _ in unique})
        if len(classes) < 2:
            raise UserError(f"A classifier needs photos of two classes or more, and would have {classes}.")
        check_count("classes", len(classes))
        spellings: dict[str, str] = {}
        for name in classes:
            if (other := spellings.setdefault(name.casefold().strip(), name)) != name:
                raise UserError(f"Are {other!r} and {name!r} one class? Give them one name, or two that differ more.")
        return cls([member for member, _ in ordered], torch.stack([features for _, features in ordered]))

    @property
    def photos(self) -> list[tuple[Member, Tensor]]:
        return list(zip(self.members, self.features, strict=True))

    @functools.cached_property
    def classes(self) -> list[str]:
        return sorted({member.label for member in self.members})

    @functools.cached_property
    def labels(self) -> Tensor:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers[member.label] for member in self.members])

    def without(self, names: Sequence[str]) -> list[tuple[Member, Tensor]]:
        """The photos, less the named classes and photos."""
        unwanted = {clean(name).removesuffix("/") for name in names}
        known = {name for member in self.members for name in (member.label, member.name)}
        for name in sorted(unwanted - known):
            raise unknown("class or photo", name, known)
        return [photo for photo in self.photos if not unwanted & {photo[0].label, photo[0].name}]
