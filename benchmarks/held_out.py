"""python -m benchmarks.held_out: whether what `fit` prints, and the rate of `--unknown`, hold on new photos."""

import functools
import hashlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from unittest import mock

import numpy as np
import torch
import tyro
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

from fsldist import Classifier
from fsldist.cli.parsing import run
from fsldist.data.images import decode_stored
from fsldist.data.locate import locate
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images
from fsldist.inference.extractor import Extractor

POOL_CLASSES, POOL_PHOTOS = 20, 30
BURST_POOL = 6
"""The photos of each class that bursts are made of."""
TESTED = 10
RATE = 0.05


@dataclass(frozen=True)
class Options:
    """Fits classifiers on folders of several kinds, and tries each on 10 other photos of each of its classes."""

    data: str
    models: tuple[str, ...]
    """Runs, or timm:NAME."""
    split: Literal["val", "test"] = "val"
    draws: int = 10


@dataclass(frozen=True)
class Burst:
    """Each frame has up to this share cut from each side, this change of brightness, and this tilt."""

    frames: int
    crop: float
    brightness: float
    degrees: float = 0
    mirrors: bool = False

    def of(self, photo: Image.Image, seed: Sequence[int]) -> Iterator[Image.Image]:
        generator, (width, height) = np.random.default_rng(seed), photo.size
        yield photo
        for _ in range(self.frames - 1):
            left, top, right, bottom = generator.uniform(0, self.crop, 4) * [width, height, width, height]
            frame = photo.rotate(generator.uniform(-self.degrees, self.degrees), Image.Resampling.BICUBIC)
            frame = frame.resize(photo.size, Image.Resampling.BICUBIC, (left, top, width - right, height - bottom))
            frame = ImageEnhance.Brightness(frame).enhance(1 + generator.uniform(-self.brightness, self.brightness))
            if self.mirrors and generator.random() < 0.5:
                frame = ImageOps.mirror(frame)
            frame.save(file := io.BytesIO(), "JPEG", quality=85)
            yield Image.open(file)


FOLDERS: dict[str, tuple[list[int], Burst | None]] = {
    "5 photos": ([5] * 12, None),
    "3 bursts": ([3] * 12, Burst(5, 0.04, 0.08)),
    "3 rough bursts": ([3] * 12, Burst(4, 0.12, 0.2, 8, mirrors=True)),
    "1, 3 or 20": ([1, 3, 20] * 4, None),
    "1, 3 and 20, three classes": ([1, 3, 20], None),
}


def _pool(split: Split) -> list[list[Image.Image]]:
    files = (content for shard in split.shards for content in read_images(split.root, shard))
    classes = (list(itertools.islice(files, count))[:POOL_PHOTOS] for count in split.counts)
    large = (contents for contents in classes if len(contents) == POOL_PHOTOS)
    return [list(map(decode_stored, contents)) for contents in itertools.islice(large, POOL_CLASSES)]


def _remembering(forward: Callable[[Extractor, Tensor], Tensor]) -> Callable[[Extractor, Tensor], Tensor]:
    """The draws share their photos, and an image's features do not depend on its batch."""
    known: dict[bytes, Tensor] = {}

    def remembered(extractor: Extractor, images: Tensor) -> Tensor:
        extractor.details = True  # A head that has no use for them passes them over.
        keys = [hashlib.sha1(image.cpu().numpy().data).digest() for image in images]
        if not all(key in known for key in keys):
            known.update(zip(keys, forward(extractor, images), strict=True))
        return torch.stack([known[key] for key in keys])

    return remembered


def _draw(
    classifier: Classifier, pool: list[list[Image.Image]], counts: list[int], burst: Burst | None, seed: int
) -> list[float]:
    """The printed accuracy, the true one, and the share of known photos that is rejected."""
    generator, fitted, tested = np.random.default_rng(seed), {}, {}
    for label, count in zip(generator.permutation(len(pool)).tolist(), counts, strict=False):
        chosen = generator.permutation(BURST_POOL if burst else POOL_PHOTOS)[:count].tolist()
        fitted[label] = [burst.of(pool[label][n], [label, n]) if burst else pool[label][n] for n in chosen]
        others = [n for n in generator.permutation(POOL_PHOTOS) if n not in chosen]
        tested[label] = [pool[label][n] for n in others[:TESTED]]
    classifier.update(fitted, remove=classifier.classes)  # The same as a new fit, without building the backbone again.
    answers = [(label, each) for label, photos in tested.items() for each in classifier.predict(photos, RATE)]
    shares = np.mean([(each.likeliest == label, each.unknown) for label, each in answers], axis=0)
    return [classifier.review.accuracy or 0.0, *(100 * shares)]


def main(arguments: Sequence[str]) -> None:
    options = tyro.cli(Options, args=arguments)
    pool = _pool(locate(options.data).split(options.split))
    print("| model | a class has | printed | true | known photos rejected |\n|---|---|--:|--:|--:|")
    for model in options.models:
        with mock.patch.object(Extractor, "forward", _remembering(Extractor.forward)):
            draw = functools.partial(_draw, Classifier.fit({0: pool[0][0], 1: pool[1][0]}, model=model), pool)
            for name, (counts, burst) in FOLDERS.items():
                means = np.mean([draw(counts, burst, seed) for seed in range(options.draws)], axis=0)
                print(f"| {model} | {name} | {' | '.join(f'{mean:.1f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    run(main)
