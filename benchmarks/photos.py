"""python -m benchmarks.photos: how good a classifier from a few photos is, by backbone and head."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import tyro
from sklearn.metrics import roc_auc_score
from torch import Tensor

from fsldist.cli.parsing import run
from fsldist.common.hardware import default_device
from fsldist.data.locate import locate
from fsldist.data.manifest import Split
from fsldist.data.shards import read_images
from fsldist.evaluation.embedding import Embedder
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.heads import Head
from fsldist.inference.classifier import choose_head
from fsldist.inference.decision import FittedHead, hold_out
from fsldist.inference.photos import Photo, Reading, holding
from fsldist.inference.pipeline import stream
from fsldist.inference.scenes import find_scenes
from fsldist.inference.support import Member, Support

MOST_IMAGES = 30
REJECTION_RATE = 0.05
COLUMNS = ["accuracy", "with 1, 3 or 12 photos", "calibration error", "known rejected", "unseen rejected", "AUROC"]


@dataclass(frozen=True)
class Options:
    """Fits classifiers on 5 photos of each of some classes, and tries them on the other photos and classes."""

    data: str
    models: tuple[str, ...]
    """Runs, or timm:NAME."""
    heads: tuple[str | None, ...] = (None,)
    split: Literal["val", "test"] = "val"
    classes: int = 20
    draws: int = 10


def _features(model: Model, local: bool, split: Split) -> list[list[tuple[str, Tensor]]]:
    """The perceptual hash and the features of each class's first images, as `fit` makes them."""
    files = (content for shard in split.shards for content in read_images(split.root, shard))
    by_class = [list(itertools.islice(files, count))[:MOST_IMAGES] for count in split.counts]
    photos = (Photo(None, holding(content)) for content in itertools.chain(*by_class))
    extractor = Embedder(model, local, unit_length=True).tuned_for(default_device())
    outcomes = stream(photos, Reading(model.transform), default_device(), extractor, hashed=True)
    found = ((decoded.perceptual_hash, features) for decoded, features in outcomes)
    return [list(itertools.islice(found, len(contents))) for contents in by_class]


def _calibration_error(confidence: Tensor, correct: Tensor) -> float:
    """The expected one, over ten bins of equal width."""
    bins = (10 * confidence).long().clamp_max(9)
    return float(torch.zeros(10).index_add(0, bins, confidence - correct.float()).abs().sum() / len(bins))


def _draw(head: Head, pool: list[list[tuple[str, Tensor]]], classes: int, seed: int) -> list[float]:
    generator = np.random.default_rng(seed)
    shuffled = [[pool[y][n] for n in generator.permutation(len(pool[y]))] for y in generator.permutation(len(pool))]
    features = [torch.stack([each for _, each in photos]) for photos in shuffled]
    known, unseen = features[:classes], torch.cat(features[classes:])

    def fitted(counts: Sequence[int]) -> tuple[Support, FittedHead, Tensor, Tensor]:
        photos = [
            (Member(y, str(n), "", shuffled[y][n][0]), known[y][n])
            for y, count in enumerate(counts)
            for n in range(count)
        ]
        support, rest = Support.of(photos), [images[max(counts) :] for images in known]
        truth = torch.repeat_interleave(torch.tensor(list(map(len, rest))))
        return support, FittedHead.on(head, support.features, support.labels), torch.cat(rest), truth

    _, uneven, rest, truth = fitted([(1, 3, 12)[n % 3] for n in range(classes)])
    uneven_accuracy = (uneven.logits(rest).argmax(dim=1) == truth).float().mean()
    support, even, rest, truth = fitted([5] * classes)
    held_out = hold_out(head, support, find_scenes(support), torch.device("cpu"))
    confidence, answers = (held_out.scale * even.logits(rest)).softmax(dim=1).max(dim=1)
    familiarity = even.familiarity(rest), even.familiarity(unseen)
    rejected = [(each < held_out.threshold(REJECTION_RATE)).float().mean() for each in familiarity]
    area = roc_auc_score([1] * len(rest) + [0] * len(unseen), torch.cat(familiarity))
    accuracy, error = (answers == truth).float().mean(), _calibration_error(confidence, answers == truth)
    return [100 * share for share in (float(accuracy), float(uneven_accuracy), error, *map(float, rejected), area)]


@torch.no_grad()
def main(arguments: Sequence[str]) -> None:
    options = tyro.cli(Options, args=arguments)
    split = locate(options.data).split(options.split)
    print(f"| model | head | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * len(COLUMNS)}")
    for trained in map(Provenance, options.models):
        model, features = trained.model(), dict[bool, list[list[tuple[str, Tensor]]]]()
        for text in options.heads:
            head = model.head(choice := choose_head(trained, text))
            if (local := head.uses_descriptors) not in features:
                features[local] = _features(model, local, split)
            means = np.mean(
                [_draw(head, features[local], options.classes, seed) for seed in range(options.draws)], axis=0
            )
            print(
                f"| {trained.title()} | {text or choice.name} | {' | '.join(f'{x:.1f}' for x in means)} |", flush=True
            )


if __name__ == "__main__":
    run(main)
