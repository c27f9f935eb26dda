"""How stored images become the squares that are tested, or cropped from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from PIL import Image

from fsldist.common.hashing import fingerprint
from fsldist.data.manifest import Split

TEST_MARGIN = 92 / 84
TRAINING_MARGIN = 1.5


@dataclass(frozen=True)
class Transform:
    """How stored images become squares of `side` pixels.

    `centre` keeps the centre crop that is tested, and `whole` all of the image, to crop from.
    """

    kind: Literal["centre", "whole"]
    size: int
    side: int
    crop: float = 1 / TEST_MARGIN
    """The share of the shorter side that `centre` keeps."""
    squash: bool = False
    """Whether it keeps that share of each side, and so changes the proportions."""
    resampling: str = "bilinear"
    keeps_input_size: bool = True
    """Whether an image that has the input size is kept as it is (in the top left corner of a larger square)."""

    @property
    def name(self) -> str:
        """Of its decoded images in the cache. Two transforms that give other pixels must differ in it."""
        if self == Transform(self.kind, self.size, self.side):
            return f"{self.kind}-{self.size}"
        return f"{self.kind}-{self.size}-{fingerprint(asdict(self))[:8]}"

    def __call__(self, image: Image.Image) -> Image.Image:
        square, resampling = (self.side, self.side), Image.Resampling[self.resampling.upper()]
        if self.keeps_input_size and image.size == (self.size, self.size):
            return image if self.side == self.size else image.crop((0, 0, *square))
        if self.kind == "whole":
            return image.resize(square, resampling)
        width, height = (self.crop * (side if self.squash else min(image.size)) for side in image.size)
        left, top = (image.width - width) / 2, (image.height - height) / 2
        return image.resize(square, resampling, (left, top, left + width, top + height))


def evaluation_transform(size: int, preprocessing: Mapping[str, Any] | None = None) -> Transform:
    """preprocessing: a pretrained model's own, which it gets for an image of any size."""
    if preprocessing:
        return Transform("centre", size, size, **preprocessing, keeps_input_size=False)
    return Transform("centre", size, size)


def training_transform(split: Split, size: int) -> Transform:
    if (split.shapes == size).all():
        return evaluation_transform(size)
    return Transform("whole", size, round(size * TRAINING_MARGIN))
