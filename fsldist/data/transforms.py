"""How stored images become the squares that are tested, or cropped from."""

from dataclasses import dataclass
from typing import Literal

from PIL import Image

from fsldist.data.manifest import Split

TEST_MARGIN = 92 / 84
TRAINING_MARGIN = 1.5


@dataclass(frozen=True)
class Transform:
    """How stored images become squares of `side` pixels.

    An image that has the input size is kept as it is (in the top left corner of a larger square).
    Of any other, `centre` keeps the centre crop that is tested, and `whole` all of it, to crop from.
    """

    kind: Literal["centre", "whole"]
    size: int
    side: int

    @property
    def name(self) -> str:
        """Of its decoded images in the cache. Two transforms that give other pixels must differ in it."""
        return f"{self.kind}-{self.size}"

    def __call__(self, image: Image.Image) -> Image.Image:
        square = (self.side, self.side)
        if image.size == (self.size, self.size):
            return image if self.side == self.size else image.crop((0, 0, *square))
        if self.kind == "whole":
            return image.resize(square, Image.Resampling.BILINEAR)
        extent = min(image.size) / TEST_MARGIN
        left, top = (image.width - extent) / 2, (image.height - extent) / 2
        return image.resize(square, Image.Resampling.BILINEAR, (left, top, left + extent, top + extent))


def evaluation_transform(size: int) -> Transform:
    return Transform("centre", size, size)


def training_transform(split: Split, size: int) -> Transform:
    if (split.shapes == size).all():
        return evaluation_transform(size)
    return Transform("whole", size, round(size * TRAINING_MARGIN))
