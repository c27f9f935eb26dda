"""python -m benchmarks.photos: how good a classifier from a few photos is, by backbone and head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import tyro
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.features import features_by_class
from fsldist.cli.parsing import run
from fsldist.data.locate import locate
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.inference.decision import HeldOut
from fsldist.inference.fitted_head import FittedHead
from fsldist.inference.fitting import choose_head, fitted, trained_head
from fsldist.inference.photos import Reading
from fsldist.inference.score import calibration_bins, calibration_error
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


def _draw(model: Model, choice: HeadChoice, pool: list[Tensor], classes: int, seed: int) -> list[float]:
    generator = np.random.default_rng(seed)
    features = [pool[y][generator.permutation(len(pool[y]))] for y in generator.permutation(len(pool))]
    known, unseen = features[:classes], torch.cat(features[classes:])

    def fit(counts: Sequence[int]) -> tuple[FittedHead, HeldOut, Tensor, Tensor]:
        photos = [(Member(y, str(n), ""), known[y][n]) for y, count in enumerate(counts) for n in range(count)]
        support, rest = Support.of(photos, choice.kind.uses_descriptors), [x[max(counts) :] for x in known]
        contents = fitted(model, Reading(model.transform), choice, support, torch.arange(len(photos)), True)
        head = FittedHead.on(model.head(contents.head), support.features, support.labels)
        return head, contents.held_out, torch.cat(rest), torch.repeat_interleave(torch.tensor(list(map(len, rest))))

    uneven, _, rest, truth = fit([(1, 3, 12)[n % 3] for n in range(classes)])
    uneven_accuracy = (uneven.logits(rest).argmax(dim=1) == truth).float().mean()
    even, held_out, rest, truth = fit([5] * classes)
    confidence, answers = (held_out.scale * even.logits(rest)).softmax(dim=1).max(dim=1)
    familiarity = even.familiarity(rest), even.familiarity(unseen)
    rejected = [(each < held_out.threshold(REJECTION_RATE)).float().mean() for each in familiarity]
    area = roc_auc_score([1] * len(rest) + [0] * len(unseen), torch.cat(familiarity))
    accuracy, error = (
        (answers == truth).float().mean(),
        calibration_error(calibration_bins(confidence, answers == truth)),
    )
    return [100 * float(accuracy), 100 * float(uneven_accuracy), error, *(100 * float(x) for x in (*rejected, area))]


@torch.no_grad()
def main(arguments: Sequence[str]) -> None:
    options = tyro.cli(Options, args=arguments)
    split = locate(options.data).split(options.split)
    print(f"| model | head | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * len(COLUMNS)}")
    for trained in map(Provenance, options.models):
        model = trained.model()
        for text in options.heads:
            choice = choose_head(model, text, trained_head(trained, text))
            pool = features_by_class(split, MOST_IMAGES, model, choice.kind.uses_descriptors)
            means = np.mean(
                [_draw(model, choice, pool, options.classes, seed) for seed in range(options.draws)], axis=0
            )
            print(
                f"| {trained.title()} | {text or choice.name} | {' | '.join(f'{x:.1f}' for x in means)} |", flush=True
            )


if __name__ == "__main__":
    run(main)
