"""Episodic training: the loss of a head's logits on an episode's queries."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.data.manifest import Split
from fsldist.data.sampling import EpisodeSampler, Sampler
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.heads.base import HeadOutput, Selection, members_of
from fsldist.methods.base import Logged, Method, Setup, architecture_of
from fsldist.models.architecture import Architecture
from fsldist.settings.recipe import ONLY_NETWORK, MetatrainRecipe, Recipe

HISTOGRAM_BINS = 200
HISTOGRAM_RANGE = (0.5, 1.5)
"""Of a weight over the mean weight. What lies outside is counted in the first or last bin."""


class Episodic(Method):
    """A group is an episode: its support images, and then its queries."""

    paper = "Vinyals et al. 2016", "https://arxiv.org/abs/1606.04080"
    recipe_kind: ClassVar[type[Recipe]] = MetatrainRecipe
    recipe_changes: ClassVar[dict[str, Any]] = {}
    histograms: ClassVar[dict[str, tuple[float, float]]] = {"filter/weight_over_mean": HISTOGRAM_RANGE}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        recipe, choice = setup.recipe, HeadChoice.of(setup.recipe)
        (architecture,) = setup.architectures.values()
        self.head = choice.build(architecture.shape(setup.size, choice.kind.uses_descriptors)[1])
        self.head.known_shots = recipe.shots
        self.capturable = self.capturable and self.head.capturable
        self.compilable = self.compilable and self.head.compilable
        self.ways, self.support_size = recipe.ways, recipe.ways * recipe.shots

    def forward(self, views: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, Logged]:
        head, backbone = self.head, self.networks[ONLY_NETWORK]
        inputs = views if head.uses_images else backbone.image_features(views, head.uses_descriptors, progress)
        sizes = [self.support_size, len(labels) - self.support_size]
        support, query = inputs[None].split(sizes, dim=1)
        support_labels, query_labels = labels[None].split(sizes, dim=1)
        if head.uses_images:
            output = HeadOutput(head.on_images(backbone, support, support_labels, query, self.ways))
        else:
            output = head.explain(support, support_labels, query, self.ways)

        loss = head.query_loss(output.logits[0], query_labels[0])
        logged = {"train/accuracy": 100 * (output.logits.argmax(dim=2) == query_labels).float().mean()}
        with torch.autocast(views.device.type, enabled=False):
            members, query_members = (members_of(each, self.ways) for each in (support_labels, query_labels))
            extra = head.extra_loss(support.float(), members, query.float(), query_members)
        if extra is not None:
            logged |= {"train/query_loss": loss, "train/head_loss": extra}
            loss = loss + extra
        return loss, logged | (_describe(output.selection) if output.selection else {})

    @classmethod
    def sampler(cls, recipe: MetatrainRecipe, split: Split) -> Sampler:
        return EpisodeSampler.of(split, recipe.training_protocol)

    @classmethod
    def architectures(cls, recipe: MetatrainRecipe, size: int) -> dict[str, Architecture]:
        return {ONLY_NETWORK: architecture_of(recipe, size, 4)}

    @classmethod
    def without_effect(cls, recipe: MetatrainRecipe) -> dict[str, str]:
        return {}

    @classmethod
    def check(cls, recipe: MetatrainRecipe) -> None:
        if not (head := HeadChoice.of(recipe)).kind.trainable:
            raise UserError(f"No backbone can be trained through the {head.name} head. It is for `evaluate`.")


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
