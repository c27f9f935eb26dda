"""What the benchmarks run on."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fsldist.common.storage import Location
from fsldist.data import synthetic
from fsldist.data.class_splits import Splitter
from fsldist.data.locate import locate
from fsldist.data.manifest import Dataset, Description, open_dataset
from fsldist.data.sources.sample import Sample
from fsldist.data.writer import write_dataset


@dataclass(frozen=True)
class Setting:
    scratch: Path
    data: str | None
    run: str | None
    width: float
    workers: int

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Without `--data`, synthetic images, with a test split the size of CIFAR-FS's."""
        return locate(self.data) if self.data else self._synthetic(32, {"train": 10, "val": 10, "test": 20}, 600)

    @functools.cached_property
    def large_images(self) -> Dataset:
        return self._synthetic(84, {"train": 20}, 40)

    def _synthetic(self, size: int, classes: dict[str, int], images: int) -> Dataset:
        side = size if size == 32 else 96
        samples = (
            Sample(s.source, s.label, np.asarray(Image.fromarray(np.asarray(s.content)).resize((side, side))))
            for s in synthetic.samples(classes, images)
        )
        root = Location.of(self.scratch / f"data-{size}")
        write_dataset(samples, root, Description("benchmark", size, synthetic=True), Splitter())
        return open_dataset(root)


def default_width() -> float:
    return 1.0 if torch.cuda.is_available() else 0.25
