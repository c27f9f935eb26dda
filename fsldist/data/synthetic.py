"""The synthetic demo data: each class is an invented glyph of three strokes, drawn distorted on clutter."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fsldist.common.randomness import uniform
from fsldist.data.manifest import Description
from fsldist.data.sources.sample import Label, Sample

DESCRIPTION = Description("demo", size=32, synthetic=True)
CLASSES = {"train": 64, "val": 16, "test": 20}
STROKES = 3
CANVAS = 64
_ALONG = np.linspace(0, 1, 10)[:, None]
_BEZIER = np.hstack([(1 - _ALONG) ** 2, 2 * _ALONG * (1 - _ALONG), _ALONG**2])


def samples(classes: Mapping[str, int] = CLASSES, images_per_class: int = 60) -> Iterator[Sample]:
    splits = [split for split, count in classes.items() for _ in range(count)]
    for number, split in enumerate(splits):
        label = Label(f"glyph-{number:03d}", split)
        glyph = uniform(0, "glyph", number, STROKES * 6).reshape(STROKES, 3, 2) - 0.5
        for copy in range(images_per_class):
            image = draw(glyph, number * images_per_class + copy)
            yield Sample(f"{label.name}/{copy}", label, np.asarray(image))


def draw(glyph: NDArray[np.float64], index: int) -> Image.Image:
    """glyph: [strokes, 3 control points, 2], within a unit square around the origin."""

    def draws(stream: str, *shape: int) -> NDArray[np.float64]:
        return uniform(0, stream, index, int(np.prod(shape))).reshape(shape)

    def colour(shares: NDArray[np.float64], low: int, high: int) -> tuple[int, ...]:
        return tuple((low + (high - low) * shares).astype(int).tolist())

    paper, ink = draws("colours", 2, 3)
    image = Image.new("RGB", (CANVAS, CANVAS), colour(paper, 0, 110))
    pen = ImageDraw.Draw(image)
    for blot in draws("clutter", 6, 6):
        pen.circle((blot[:2] * CANVAS).tolist(), 2 + 8 * blot[2], fill=colour(blot[3:], 0, 150))
    warp = np.eye(2) + 0.3 * (draws("warp", 2, 2) - 0.5)
    points = (glyph + 0.1 * (draws("tremor", *glyph.shape) - 0.5)) @ warp + 0.2 * (draws("shift", 2) - 0.5)
    for stroke in (_BEZIER @ points * 0.85 + 0.5) * CANVAS:
        pen.line(stroke.ravel().tolist(), fill=colour(ink, 140, 255), width=4)
    return image.reduce(CANVAS // DESCRIPTION.size)
