"""Kernel ridge regression. It suits classes that have several looks, whose mean resembles none of them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.heads.base import State
from fsldist.inference.by_class import even_sample

MOST_PHOTOS = 2000
MOST_CLASSES = 200
SHARPNESS = 3
RIDGE = 0.1


def fit(features: Tensor, labels: Tensor) -> State:
    rows = even_sample(labels, MOST_PHOTOS)
    photos, labels = features[rows, 0], labels[rows]
    counts = labels.bincount().to(photos)
    gram = _kernel(photos, photos)
    gram.diagonal().add_(RIDGE * counts[labels] / counts.mean())  # So that classes count alike.
    return {"photos": photos, "votes": torch.cholesky_solve(F.one_hot(labels).to(gram), torch.linalg.cholesky(gram))}


def logits(state: State, features: Tensor) -> Tensor:
    return _kernel(features[:, 0], state["photos"]) @ state["votes"]


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    return (SHARPNESS * (first @ second.T - 1)).exp()
