"""Features of a split's photos, as `fit` makes them, kept on the disk between benchmarks."""

import itertools
from collections.abc import Iterable

import safetensors.torch
import torch
from torch import Tensor

from fsldist.common.hardware import default_device
from fsldist.common.hashing import fingerprint
from fsldist.common.storage import cache_folder, replacing
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images
from fsldist.evaluation.embedding import precision_here
from fsldist.evaluation.model import Model, digest_of
from fsldist.inference.embedding import tuned_extractor
from fsldist.inference.photos import Reading, photos_in, whole_photo
from fsldist.inference.pipeline import stream


def first_files(split: Split, most: int) -> list[list[bytes]]:
    """Of each class."""
    files = (content for shard in split.shards for content in read_images(split.root, shard))
    return [list(itertools.islice(files, count))[:most] for count in split.counts]


def features_of(images: Iterable[object], model: Model, local: bool = False) -> Tensor:
    reading, extractor = Reading(whole_photo(model.transform)), tuned_extractor(model, local, details=True)
    return torch.stack([features for _, features in stream(photos_in(images), reading, default_device(), extractor)])


def features_by_class(split: Split, most: int, model: Model, local: bool = False) -> list[Tensor]:
    key = fingerprint(
        split.fingerprint, most, digest_of(*model.weights.values()), model.size, local, precision_here(model)
    )
    if not (path := cache_folder() / "benchmark-features" / f"{key}.safetensors").exists():
        features = features_of(itertools.chain(*first_files(split, most)), model, local)
        with replacing(path) as file:
            file.write(safetensors.torch.save({"features": features}))
    return list(safetensors.torch.load_file(path)["features"].split(split.counts.clip(max=most).tolist()))
