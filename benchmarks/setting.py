"""What the benchmarks run on."""

import functools
import uuid
from dataclasses import dataclass, field, replace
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
from fsldist.data.transforms import evaluation_transform, training_transform
from fsldist.data.writer import write_dataset
from fsldist.models.architecture import build_backbones
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Run
from fsldist.runtime.evaluate_run import ready_node
from fsldist.settings.recipe import Recipe
from fsldist.training.experiment import Experiment


@dataclass(frozen=True)
class Setting:
    scratch: Path
    data: str | None
    run: str | None
    width: float
    workers: int
    models: tuple[str, ...] = ()
    _made: dict[str, Dataset] = field(default_factory=dict)

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Without `--data`, synthetic images, with a test split the size of CIFAR-FS's."""
        return locate(self.data) if self.data else self.synthetic(32, 600, train=10, val=10, test=20)

    @property
    def large_images(self) -> Dataset:
        return self.synthetic(84, 40, train=20, test=20)

    def synthetic(self, size: int, images: int, **classes: int) -> Dataset:
        """Decoded already, as all data is after its first use."""
        if (key := repr((size, images, classes))) not in self._made:
            side = size if size == 32 else size * 8 // 7
            samples = (
                Sample(s.source, s.label, np.asarray(Image.fromarray(np.asarray(s.content)).resize((side, side))))
                for s in synthetic.samples(classes, images)
            )
            write_dataset(samples, root := self.fresh(), Description("benchmark", size, synthetic=True), Splitter())
            data = self._made[key] = open_dataset(root)
            for name, split in data.splits.items():
                ready_node(
                    None, [(split, training_transform(split, size) if name == "train" else evaluation_transform(size))]
                )
        return self._made[key]

    def fresh_path(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def fresh(self) -> Location:
        return Location.of(self.fresh_path())

    def untrained(self, recipe: Recipe, data: Dataset) -> Run:
        """A finished run with random weights."""
        run, experiment = Run(self.fresh()), Experiment(replace(recipe, steps=1), data)
        run.create(experiment.record(1))
        Checkpoint(1, build_backbones(experiment.networks).state_dict(prefix="backbones.")).save(run.latest)
        return run


def default_width() -> float:
    return 1.0 if torch.cuda.is_available() else 0.25
