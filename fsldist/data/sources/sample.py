"""What every reader yields."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsldist.data.images import Box, UnreadableImage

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


@dataclass(frozen=True)
class Hints:
    """What the user says of a source, where the source alone is ambiguous."""

    crop: bool = False
    nested: Literal["top", "leaf"] | None = None
    channels: Literal["rgb", "bgr"] | None = None
    label_column: str | None = None
