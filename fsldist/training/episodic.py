"""Episodic training: the cross-entropy of a head's logits on an episode's queries."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.heads.base import Selection
from fsldist.models.architecture import Architecture
from fsldist.training.config import MetatrainRecipe
from fsldist.training.events import HISTOGRAM_BINS, HISTOGRAM_RANGE
from fsldist.training.objective import Objective


class EpisodicObjective(Objective):
    def __init__(self, networks: Mapping[str, Architecture], recipe: MetatrainRecipe) -> None:
        super().__init__(networks)
        self.head = recipe.head_choice.build()
        self.head.known_shots = recipe.shots
        self.capturable = self.head.capturable
        self.ways, self.support_size = recipe.ways, recipe.ways * recipe.shots

    def forward(self, images: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        (backbone,) = self.networks.values()
        sizes = [self.support_size, len(labels) - self.support_size]
        support, query = backbone.image_features(images, self.head.uses_descriptors, progress)[None].split(sizes, dim=1)
        support_labels, query_labels = labels.split(sizes)
        (logits,), selection = self.head.explain(support, support_labels[None], query, self.ways)
        logged = {"train/accuracy": 100 * (logits.argmax(dim=1) == query_labels).float().mean()}
        return F.cross_entropy(logits, query_labels), logged | (_describe(selection) if selection else {})


def _describe(selection: Selection) -> dict[str, Tensor]:
    weights = torch.cat([selection.support_weights, selection.query_weights], dim=1)
    low, high = HISTOGRAM_RANGE
    over_mean = (weights.flatten() * weights.shape[2]).nan_to_num()
    bins = ((over_mean - low) * (HISTOGRAM_BINS / (high - low))).long().clamp(0, HISTOGRAM_BINS - 1)
    return {
        "filter/support_kept_percent": 100 * selection.support_kept.float().mean(),
        "filter/query_kept_percent": 100 * selection.query_kept.float().mean(),
        # Not `histc` or `bincount`, which wait for the device.
        "filter/weight_over_mean": weights.new_zeros(HISTOGRAM_BINS).index_add(0, bins, torch.ones_like(over_mean)),
    }
