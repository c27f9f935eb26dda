"""Features that another program made, as a model and its data in one."""

import functools
import hashlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from fsldist.common.errors import UserError, few
from fsldist.common.storage import Location
from fsldist.data.manifest import SPLITS, Dataset, Description, Split
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.runs.run import Run

SUFFIXES = (".npz", ".safetensors")


def open_source(source: str, data: str | None = None, size: int | None = None) -> Provenance:
    """A run, `timm:NAME` or a file of features."""
    if not source.lower().endswith(SUFFIXES) or Path(source).is_dir():
        return Provenance(source, data, size)
    if data or size:
        raise UserError(f"{source} holds features, so --data and --size do not apply to it.")
    return FeatureFile(source)


class FeatureFile(Provenance):
    @functools.cached_property
    def run(self) -> Run | None:
        return None

    def title(self, depth: int = 1) -> str:
        return "/".join(Path(self.source).resolve().parts[-depth:])

    @functools.cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """With the features as [images, positions, channels]."""
        arrays = _read(Path(self.source).expanduser())
        if not {"features", "labels"} <= arrays.keys():
            raise UserError(f"{self.source} needs the arrays features and labels, and has {few(list(arrays))}.")
        features, labels = arrays["features"], arrays["labels"]
        if features.ndim not in (2, 3, 4) or features.dtype.kind not in "fiu" or labels.shape != features.shape[:1]:
            raise UserError(
                f"{self.source} has features {list(features.shape)} and labels {list(labels.shape)}. It needs a "
                "label for each row of numbers: [images, channels], [images, positions, channels] or "
                "[images, channels, height, width]."
            )
        if not (features.size and np.isfinite(features).all()) or (labels.dtype.kind == "f" and (labels % 1).any()):
            raise UserError(f"The features of {self.source} must be finite, and its labels whole numbers or text.")
        if features.ndim == 4:
            features = features.reshape(*features.shape[:2], -1).swapaxes(1, 2)
        return arrays | {"features": features.reshape(len(labels), -1, features.shape[-1])}

    @functools.cached_property
    def dataset(self) -> Dataset:
        """Files pair if their rows have the same classes, since nothing else tells their images."""
        classes, numbers, counts = np.unique(self.arrays["labels"], return_inverse=True, return_counts=True)
        names, mark = list(map(str, classes)), hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()[:16]
        root, description = Location.of(self.source), Description("features", 0)
        shapes = np.zeros((len(numbers), 2), np.int32)
        splits = {name: Split(name, root, description, names, counts, names, shapes, [], mark) for name in SPLITS}
        return Dataset(root, description, splits)

    def task(self, head: HeadChoice, sampler: EpisodeSampler) -> Task:
        if head.crops > 1 or head.support_copies or head.uses_images:
            raise UserError(f"{self.source} holds features, and crops, copies and heads on images need the images.")
        if not head.is_centred:
            return Task(head, sampler)
        centre = self.arrays.get("train_mean")
        if centre is None or centre.shape != self.arrays["features"].shape[2:]:
            raise UserError(f"Centring needs the mean training feature, as an array train_mean in {self.source}.")
        return Task(head, sampler, centre=centre.astype(np.float32))

    def model(self, networks: list[str] | None = None) -> Model:
        by_class = np.argsort(self.arrays["labels"], kind="stable")
        return Model(
            {}, {}, 0, 0, precision="fp32", ready_features=self.arrays["features"][by_class].astype(np.float32)
        )


def _read(path: Path) -> dict[str, NDArray[Any]]:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as file:
                return dict(file)
        tensors = safetensors.torch.load_file(path)  # NumPy has no bf16.
        return {name: (each.float() if each.is_floating_point() else each).numpy() for name, each in tensors.items()}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        raise UserError(f"{path} cannot be read as arrays of numbers or text: {error}") from None
