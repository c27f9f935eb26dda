"""python -m benchmarks.many_classes: the time and memory of `fit` after embedding, at its limits."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import now
from fsldist.common.process import tune_process
from fsldist.evaluation.provenance import Provenance
from fsldist.heads.base import unit
from fsldist.inference import stored
from fsldist.inference.blend.head import BlendChoice
from fsldist.inference.classifier import DEFAULT_MODEL
from fsldist.inference.fitting import fitted, support_and_scenes
from fsldist.inference.photos import Reading
from fsldist.inference.review import Review
from fsldist.inference.support import Member

CLASSES, PHOTOS_A_CLASS = 5000, 10


def main() -> None:
    """The features are random points about each class's centre, and the hashes are random."""
    tune_process()
    model, generator = Provenance(DEFAULT_MODEL).model(), np.random.default_rng(0)
    torch.manual_seed(0)
    channels, photos = model.feature_shape(local=False)[1], []
    for label in range(CLASSES):
        for features in unit(torch.randn(channels) + 2 * torch.randn(PHOTOS_A_CLASS, 1, channels)):
            hashes = generator.bytes(32).hex()
            photos.append((Member(label, hashes[:32], f"{label}/{hashes[:8]}", hashes), features))

    began = now()
    support, scenes = support_and_scenes(photos, local=False, distinct_photos=False)
    grouped = now()
    contents = fitted(model, Reading(model.transform), BlendChoice(), support, scenes, distinct_photos=False)
    review = Review.of(contents.support, contents.held_out)
    with tempfile.TemporaryDirectory() as folder:
        stored.save(contents, Path(folder, "file"))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{now() - began:.1f} s, of which {grouped - began:.1f} s to find near-duplicates. {gigabytes:.2f} GB in all."
    )
    print(f"Held-out accuracy: {review.accuracy:.1f}%")


if __name__ == "__main__":
    main()
