"""python -m benchmarks.default_head: what `fit` chooses, against scikit-learn's heads on the same features."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import tyro
from numpy.typing import NDArray
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.features import features_by_class
from fsldist.cli.parsing import run
from fsldist.data.locate import locate
from fsldist.evaluation.provenance import Provenance
from fsldist.inference.blending import chosen_blend
from fsldist.inference.classifier import DEFAULT_MODEL
from fsldist.inference.fitted_head import FittedHead
from fsldist.inference.support import Member, Support
from fsldist.inference.trials import Trials

MOST_IMAGES = 125
LEAST_TRIED = 5
LOOKS = 5
CASES = {"1": [1], "5": [5], "20": [20], "100": [100], "1, 3 or 12": [1, 3, 12], "2 or 20": [2, 20]}
"""The photos of the classes, in turn."""
CASES_WITH_LOOKS = {"2 classes of 5 looks, 10 each": 2, "2 classes of 5 looks, 50 each": 10}
Array = NDArray[Any]


@dataclass(frozen=True)
class Options:
    """Fits on some photos of each class, and tries on the others. A look is one of the data's classes."""

    data: tuple[str, ...]
    model: str = DEFAULT_MODEL
    split: Literal["val", "test"] = "val"
    classes: int = 20
    draws: int = 20


def our_answers(features: Tensor, labels: Tensor, others: Tensor) -> Tensor:
    """As `fit --distinct-photos`. The labels are in ascending order."""
    members = [Member(label, f"{row:06}", "") for row, label in enumerate(labels.tolist())]
    trials = Trials(Support(members, features), torch.arange(len(labels)), features.device)
    return FittedHead.on(chosen_blend(trials).build(), features, labels).logits(others).argmax(dim=1)


def _means(x: Array, y: Array) -> Array:
    return np.stack([x[y == label].mean(axis=0) for label in np.unique(y)])


def _nearest_mean(x: Array, y: Array, others: Array) -> Array:
    return (2 * others @ (means := _means(x, y)).T - (means**2).sum(axis=1)).argmax(axis=1)


def _cosine_to_mean(x: Array, y: Array, others: Array) -> Array:
    return (others @ (means := _means(x, y)).T / np.linalg.norm(means, axis=1)).argmax(axis=1)


def _logistic(x: Array, y: Array, others: Array) -> Array:
    return LogisticRegression(alpha=0.01, class_weight="balanced", max_iter=1000).fit(x, y).predict(others)


def _lda(x: Array, y: Array, others: Array) -> Array:
    if len(y) == (classes := y.max() + 1):  # With no spread to learn from, it is the nearest mean.
        return _nearest_mean(x, y, others)
    lda = LinearDiscriminantAnalysis("lsqr", "auto", priors=np.full(classes, 1 / classes))
    return lda.fit(x, y).predict(others)


RIVALS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "nearest mean": _nearest_mean,
    "cosine to the mean": _cosine_to_mean,
    "logistic regression": _logistic,
    "shrinkage LDA": _lda,
}


def _draw(pool: list[Tensor], counts: Sequence[int], labels: Sequence[int], seed: int) -> list[float]:
    """The rivals' accuracies and then ours, with the pool's classes counting alike."""
    generator = np.random.default_rng(seed)
    drawn = [pool[y][generator.permutation(len(pool[y]))] for y in generator.permutation(len(pool))[: len(counts)]]
    fitted, tried = [x[:count] for x, count in zip(drawn, counts, strict=True)], [x[max(counts) :] for x in drawn]
    y, truth = (np.repeat(labels, list(map(len, each))) for each in (fitted, tried))
    weights = np.concatenate([np.full(len(x), 1 / len(x)) for x in tried])
    x, others = torch.cat(fitted), torch.cat(tried)
    with threadpool_limits(1, "blas"), warnings.catch_warnings(action="ignore"):
        answers = [rival(x[:, 0].double().numpy(), y, others[:, 0].double().numpy()) for rival in RIVALS.values()]
    answers.append(our_answers(x, torch.from_numpy(y), others).numpy())
    return [100 * np.average(each == truth, weights=weights) for each in answers]


@torch.no_grad()
def main(arguments: Sequence[str]) -> None:
    options, leads = tyro.cli(Options, args=arguments), []
    model = Provenance(options.model).model()
    print(f"| data | photos a class | {' | '.join(RIVALS)} | default | less the best |\n|---|---|{'--:|' * 6}")
    for data in map(locate, options.data):
        everything = features_by_class(data.split(options.split), MOST_IMAGES, model)
        cases = {name: (counts, range(options.classes)) for name, counts in CASES.items()}
        cases |= {name: ([count], [0] * LOOKS + [1] * LOOKS) for name, count in CASES_WITH_LOOKS.items()}  # type: ignore[misc]
        for name, (counts, labels) in cases.items():
            pool = [x for x in everything if len(x) >= max(counts) + LEAST_TRIED]
            if len(pool) < 2 * LOOKS:
                continue
            kept = list(labels)[: len(pool)]
            in_turn = list(itertools.islice(itertools.cycle(counts), len(kept)))
            *rivals, ours = np.mean([_draw(pool, in_turn, kept, seed) for seed in range(options.draws)], axis=0)
            leads.append(ours - max(rivals))
            cells = " | ".join(f"{accuracy:.1f}" for accuracy in (*rivals, ours))
            print(f"| {data.description.title} | {name} | {cells} | {leads[-1]:+.1f} |", flush=True)
    print(f"\nLess the best: {np.mean(leads):+.2f} on average, and {min(leads):+.2f} at worst.")


if __name__ == "__main__":
    run(main)
