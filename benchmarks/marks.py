"""python -m benchmarks.marks: whether a classifier finds a small mark near the edge of wide photos."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import tyro
from PIL import Image, ImageDraw

from benchmarks.default_head import our_answers
from benchmarks.features import features_of, first_files
from fsldist.cli.parsing import run
from fsldist.data.locate import locate
from fsldist.evaluation.provenance import Provenance
from fsldist.inference.classifier import DEFAULT_MODEL

SIZE = (448, 224)
PHOTOS = 100
"""With the mark, and as many others without."""
SHOTS = (3, 5, 10, 20, 50)
DRAWS = 20
MARKS = {
    "a red disc of 24 pixels": ("disc", 24),
    "a dark scratch of 40 pixels": ("scratch", 40),
    "a red disc of 60 pixels": ("disc", 60),
}


@dataclass(frozen=True)
class Options:
    """Each photo is two of the data's images side by side. A mark lies within the outer quarter on either side."""

    data: str
    model: str = DEFAULT_MODEL
    split: Literal["val", "test"] = "val"


def wide_photos(files: list[bytes], count: int, generator: np.random.Generator) -> list[Image.Image]:
    halves = [
        Image.open(io.BytesIO(files[n])).convert("RGB").resize((SIZE[1],) * 2)
        for n in generator.permutation(len(files))[: 2 * count]
    ]
    return [
        Image.fromarray(np.hstack([np.asarray(half) for half in halves[n : n + 2]])) for n in range(0, 2 * count, 2)
    ]


def marked(photo: Image.Image, kind: str, side: int, generator: np.random.Generator) -> Image.Image:
    photo, inset = photo.copy(), int(generator.integers(SIZE[0] // 4 - side))
    left, top = SIZE[0] - side - inset if generator.integers(2) else inset, int(generator.integers(SIZE[1] - side))
    box, draw = (left, top, left + side, top + side), ImageDraw.Draw(photo)
    if kind == "disc":
        draw.ellipse(box, (220, 30, 30))
    else:
        draw.line(box, (20, 20, 20), 4)
    return photo


def _accuracy(clean: torch.Tensor, with_mark: torch.Tensor, shots: int, seed: int) -> float:
    order = np.random.default_rng(seed).permutation(PHOTOS)
    fitted, tried = (torch.cat([clean[rows], with_mark[rows]]) for rows in (order[:shots], order[shots:]))
    labels, truth = (torch.arange(2).repeat_interleave(len(each) // 2) for each in (fitted, tried))
    return 100 * float((our_answers(fitted, labels, tried) == truth).float().mean())


@torch.no_grad()
def main(arguments: Sequence[str]) -> None:
    options, generator = tyro.cli(Options, args=arguments), np.random.default_rng(0)
    model = Provenance(options.model).model()
    files = [file for of_class in first_files(locate(options.data).split(options.split), 50) for file in of_class]
    photos = wide_photos(files, 2 * PHOTOS, generator)
    clean = features_of(photos[:PHOTOS], model)
    print(f"| mark | features | {' | '.join(map(str, SHOTS))} |\n|---|---|{'--:|' * len(SHOTS)}")
    for name, (kind, side) in MARKS.items():
        with_mark = features_of([marked(photo, kind, side, generator) for photo in photos[PHOTOS:]], model)
        for what, positions in (("pooled alone", 1), ("the default", None)):
            both = clean[:, :positions], with_mark[:, :positions]
            means = [np.mean([_accuracy(*both, shots, seed) for seed in range(DRAWS)]) for shots in SHOTS]
            print(f"| {name} | {what} | {' | '.join(f'{mean:.1f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    run(main)
