"""Choosing the blend that best foretells the held-out photos."""

import torch
from torch import Tensor

from fsldist.inference.blend import details, kernel
from fsldist.inference.blend.head import Blend, BlendChoice
from fsldist.inference.calibration import calibrated_scale, cross_entropy
from fsldist.inference.trials import Trials

MOST_ANSWERS = 2000
CANDIDATES = [
    {"means": 1.0},
    {"means": 0.5, "kernel": 0.5},
    {"kernel": 1.0},
    {"means": 1.0, "details": 1.0},
    {"means": 0.5, "kernel": 0.5, "details": 1.0},
]
"""Shares of the parts, each of which is calibrated alone first. One that tells nothing then has next to no weight."""
COSTS = {"means": 0.0, "kernel": 1.0, "details": 3.0}
"""By how many nats a part must lower the held-out photos' summed cross-entropy. Less could be chance."""


def chosen_blend(trials: Trials) -> BlendChoice:
    classes, has_details = len(trials.folds.counts), trials.features.shape[1] > 1
    is_usable = {
        "means": True,
        "kernel": classes <= kernel.MOST_CLASSES,
        "details": has_details and classes <= details.MOST_CLASSES,
    }
    candidates = [shares for shares in CANDIDATES if all(is_usable[name] for name in shares)]
    if len(candidates) == 1 or not trials.count:
        return BlendChoice()

    plan, count = trials.sample(MOST_ANSWERS), trials.folds.effective_count()
    parts = [name for name in is_usable if is_usable[name]]
    answers = {name: trials.all_answers(Blend(**{"means": 0} | {name: 1}), plan) for name in parts}
    truth, weights = trials.labels[answers["means"].rows], trials.weights(answers["means"])

    def scale_of(logits: Tensor) -> float:
        return calibrated_scale(logits, truth, weights, count)

    scales = {name: scale_of(answers[name].logits) for name in parts}

    def loss(factors: dict[str, float]) -> float:
        logits = torch.stack([factor * answers[name].logits for name, factor in factors.items()]).sum(dim=0)
        summed = min(count, MOST_ANSWERS) * cross_entropy(scale_of(logits) * logits, truth, weights, count)
        return summed + sum(COSTS[name] for name in factors)

    best = min(({name: share * scales[name] for name, share in shares.items()} for shares in candidates), key=loss)
    # Rounded, so that the last bits of a sum do not show in the head's description.
    total = sum(best.values())
    return BlendChoice(
        arguments={"means": 0.0} | {name: float(f"{factor / total:.3g}") for name, factor in best.items()}
    )
