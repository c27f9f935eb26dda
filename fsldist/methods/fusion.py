"""Pretraining of the local/global pair: class, rotation, instance and mutual losses."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.methods.base import Logged, Method, Setup
from fsldist.settings.recipe import LOSS_FIELDS, PretrainRecipe

TURNS = 4
ClassLoss = Callable[[Tensor], Tensor]
"""Of one network's logits [views, classes]."""


def instance_loss(projections: Tensor, temperature: Tensor | float) -> Tensor:
    """InfoNCE. A view's positives are the other views of its image; the denominator has all but itself.

    projections: [views, images, channels].
    """
    views, images, _ = projections.shape
    points = F.normalize(projections.flatten(0, 1), dim=1)
    number = torch.arange(views * images, device=points.device)
    itself = number[:, None] == number
    positives = (number[:, None] % images == number % images) & ~itself
    similarity = points @ points.T / temperature
    log_denominator = similarity.masked_fill(itself, -torch.inf).logsumexp(dim=1)
    return (log_denominator - (similarity * positives).sum(dim=1) / (views - 1)).mean()


def mutual_loss(logits: Tensor, peer_logits: Tensor, temperature: Tensor | float) -> Tensor:
    """KL(peer ‖ own) over the base classes, for logits [views, classes]. The peer gets no gradient."""
    own, peer = ((x / temperature).log_softmax(dim=1) for x in (logits, peer_logits.detach()))
    return F.kl_div(own, peer, reduction="batchmean", log_target=True) * temperature**2


class PretrainingHeads(nn.Module):
    """Pooled features to class logits, rotation logits and projections. They are dropped at test."""

    def __init__(self, setup: Setup, network: str) -> None:
        super().__init__()
        recipe, channels = setup.recipe, setup.channels(network)
        self.rotations, self.dropout = recipe.rotations, recipe.classifier_dropout
        self.classifier: nn.Module = nn.Linear(channels, setup.classes)
        if recipe.rotations:
            # As wide as the map, since a pooling may give thousands of features.
            hidden = channels if recipe.pooling == "mean" else setup.architectures[network].block_channels[-1]
            self.rotation = nn.Linear(channels, TURNS)
            self.projector = nn.Sequential(
                nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, recipe.projection_size)
            )

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        class_logits = self.classifier(F.dropout(features, self.dropout, self.training))
        return (class_logits, self.rotation(features), self.projector(features)) if self.rotations else (class_logits,)


class Fusion(Method):
    """After "Multi-stage fusion of local and global features for few-shot image classification".

    Its settings are fields of the recipe, and hold for the methods that derive from it too.
    """

    paper = "the fusion paper", ""
    recipe_changes: ClassVar[dict[str, Any]] = {}
    settings: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        recipe = setup.recipe
        self.views_per_image = TURNS if recipe.rotations else 1
        # As numbers they would be compiled into the kernels, anew for each trial of a search.
        settings = torch.tensor([getattr(recipe, name) for name in LOSS_FIELDS], dtype=torch.float32)
        self.register_buffer("settings", settings, persistent=False)
        self.heads = nn.ModuleDict({name: PretrainingHeads(setup, name) for name in self.backbones})

    def views(self, images: Tensor) -> Tensor:
        """All images upright, then all turned by 90 degrees, and so on."""
        pixels = images.permute(0, 2, 3, 1)  # Joined in this order, the result is channels-last.
        turned = [pixels.rot90(turn, (1, 2)) for turn in range(self.views_per_image)]
        return torch.cat(turned).contiguous().permute(0, 3, 1, 2)

    def forward(self, views: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, Logged]:
        pooled = {name: self.features(views, progress, name) for name in self.backbones}
        return self.loss_of(pooled, lambda logits: F.cross_entropy(logits, labels.repeat(self.views_per_image)))

    def loss_of(self, pooled: dict[str, Tensor], class_loss: ClassLoss) -> tuple[Tensor, Logged]:
        """pooled: each network's features of the views."""
        with torch.autocast(self.settings.device.type, enabled=False):
            return self._losses({name: self.heads[name](features) for name, features in pooled.items()}, class_loss)

    def _losses(self, outputs: dict[str, tuple[Tensor, ...]], class_loss: ClassLoss) -> tuple[Tensor, Logged]:
        lambda_rot, lambda_id, lambda_kl, id_temperature, kl_temperature = self.settings.unbind()
        weights: dict[str, Tensor | float] = {
            "class": 1.0,
            "rotation": lambda_rot,
            "instance": lambda_id,
            "mutual": lambda_kl,
        }
        weighted: list[Tensor] = []
        logged: dict[str, Tensor] = {}
        for name, (class_logits, *of_views) in outputs.items():
            terms = {"class": class_loss(class_logits)}
            if of_views:
                rotation_logits, projections = of_views
                turns = torch.arange(len(projections), device=projections.device) // (len(projections) // TURNS)
                terms["rotation"] = F.cross_entropy(rotation_logits, turns)
                terms["instance"] = instance_loss(projections.unflatten(0, (TURNS, -1)), id_temperature)
            if peers := [output[0] for other, output in outputs.items() if other != name]:
                mutual = [mutual_loss(class_logits, peer, kl_temperature) for peer in peers]
                terms["mutual"] = torch.stack(mutual).mean()
            weighted += [weights[term] * value for term, value in terms.items()]
            logged |= {f"{name}/{term}_loss": value for term, value in terms.items()}
        return torch.stack(weighted).sum(), logged

    @classmethod
    def without_effect(cls, recipe: PretrainRecipe) -> dict[str, str]:
        of_views = ["lambda_rot", "lambda_id", "id_temperature", "projection_size"]
        return {} if recipe.rotations else dict.fromkeys(of_views, "there are no rotations")
