"""Detectors of small evidence, such as a defect, which hardly changes a photo's pooled feature.

Each detail of each photo is tried as a detector. A photo's response to it is the cosine to that photo's most similar
detail. The few that best tell the other photos of their class from the rest are kept.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.heads.base import State
from fsldist.inference.by_class import even_sample

MOST_PHOTOS = 240
MOST_CLASSES = 40
DETECTORS_A_CLASS = 3
VARIANCE_FLOOR = 0.5
"""As a share of the median variance. Among thousands of candidates, some have next to none by chance."""


def fit(features: Tensor, labels: Tensor) -> State:
    rows = even_sample(labels, MOST_PHOTOS)
    details, labels = features[rows, 1:], labels[rows]
    candidates, members = details.flatten(0, 1), F.one_hot(labels).to(details)
    origins = torch.arange(len(details), device=labels.device).repeat_interleave(details.shape[1])
    is_own_class, classes = members[origins], members.shape[1]

    # A candidate's own photo responds perfectly, and so is left out.
    responses = _responses(candidates, details).T.scatter(1, origins[:, None], 0)
    counts = members.sum(dim=0) - is_own_class
    means = responses @ members / counts.clamp_min(1)
    squares = responses.square().sum(dim=1) - (counts * means.square()).sum(dim=1)
    variances = squares.relu() / max(len(details) - 1 - classes, 1)
    variances += VARIANCE_FLOOR * variances.median() + 1e-6

    of_others = (means * (1 - is_own_class)).sum(dim=1, keepdim=True) / (classes - 1)
    means = torch.where(counts > 0, means, of_others)
    strengths = ((means - of_others) * is_own_class / variances.sqrt()[:, None]).relu()
    strength, chosen = (each.flatten() for each in strengths.topk(DETECTORS_A_CLASS, dim=0))
    weights = (strength / strength.max().clamp_min(1e-6)).square()
    return {"detectors": candidates[chosen], "means": means[chosen], "precisions": weights / variances[chosen]}


def logits(state: State, features: Tensor) -> Tensor:
    """Log-likelihoods, if a class's responses are independent and normal."""
    deviations = _responses(state["detectors"], features[:, 1:])[:, :, None] - state["means"]
    return -0.5 * (deviations.square() * state["precisions"][:, None]).sum(dim=1)


def _responses(detectors: Tensor, details: Tensor) -> Tensor:
    """[photos, detectors], of details [photos, details, channels]."""
    return (details @ detectors.T).amax(dim=1)
