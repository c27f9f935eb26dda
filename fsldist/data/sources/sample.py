"""What every reader yields."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsldist.data.images import Box, UnreadableImage
from fsldist.data.names import clean

Nested = Literal["top", "leaf", "merged"]
Content = bytes | NDArray[np.uint8] | UnreadableImage
"""An image file, pixels [height, width, 3], or the reason why there is neither."""


class Label(NamedTuple):
    name: str
    split: str | None = None
    """The split that the source has the image in, if it has splits."""
    anonymous: bool = False
    """Whether the name is made up, because the source has none that a card could know."""


@dataclass(frozen=True, slots=True)
class Sample:
    source: str
    """Where the image came from, for the manifest and for messages."""
    label: Label | None
    """None where the source gives the image no class."""
    content: Content
    box: Box | None = None
    file: str | None = None
    """Its path below its class's folder, if that is more than the end of `source`."""

    @property
    def name(self) -> str:
        """CLASS/FILE, which tells nothing of where the source lay. Two samples may share one."""
        file = self.file or self.source.rpartition("/")[2]
        return clean(f"{self.label.name}/{file}" if self.label else file)


def why_no_class(classes: tuple[str, ...]) -> str:
    return f"it is in several classes: {', '.join(classes)}" if classes else "it is in no class"


@dataclass(frozen=True)
class Hints:
    """What the user says of a source, where the source alone is ambiguous."""

    crop: bool = False
    nested: Nested | None = None
    channels: Literal["rgb", "bgr"] | None = None
    label_column: str | None = None
    labels: str | None = None
    """`folders`, `tables`, or a table's name or pattern."""
    known_classes: tuple[str, ...] = ()
    """Those of the classifier that the images are added to."""

    @property
    def chooses_labels(self) -> bool:
        return bool(self.labels or self.label_column)
