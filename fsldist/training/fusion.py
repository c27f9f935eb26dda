"""Pretraining of the local/global pair: class, rotation, instance and mutual losses."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.models.architecture import Architecture
from fsldist.training.config import PretrainRecipe
from fsldist.training.losses import instance_loss, mutual_loss
from fsldist.training.objective import Objective

TURNS = 4
LOSS_SETTINGS = ("lambda_rot", "lambda_id", "lambda_kl", "id_temperature", "kl_temperature")


class PretrainingHeads(nn.Module):
    """Pooled features to class logits, rotation logits and projections. They are dropped at test."""

    def __init__(self, channels: int, classes: int, recipe: PretrainRecipe) -> None:
        super().__init__()
        self.classifier = nn.Linear(channels, classes)
        if recipe.rotations:
            self.rotation = nn.Linear(channels, TURNS)
            self.projector = nn.Sequential(
                nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, recipe.projection_size)
            )

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return tuple(layer(features) for layer in self.children())


class FusionObjective(Objective):
    settings: Tensor

    def __init__(self, networks: Mapping[str, Architecture], classes: int, size: int, recipe: PretrainRecipe) -> None:
        super().__init__(networks)
        self.views_per_image = TURNS if recipe.rotations else 1
        # As numbers they would be compiled into the kernels, anew for each trial of a search.
        settings = torch.tensor([getattr(recipe, name) for name in LOSS_SETTINGS], dtype=torch.float32)
        self.register_buffer("settings", settings, persistent=False)
        self.heads = nn.ModuleDict(
            {name: PretrainingHeads(a.shape(size)[1], classes, recipe) for name, a in networks.items()}
        )

    def views(self, images: Tensor) -> Tensor:
        """All images upright, then all turned by 90 degrees, and so on."""
        pixels = images.permute(0, 2, 3, 1)  # Joined in this order, the result is channels-last.
        turned = [pixels.rot90(turn, (1, 2)) for turn in range(self.views_per_image)]
        return torch.cat(turned).contiguous().permute(0, 3, 1, 2)

    def forward(self, images: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        views = self.views(images)
        pooled = {
            name: backbone.image_features(views, False, progress)[:, 0] for name, backbone in self.networks.items()
        }
        with torch.autocast(images.device.type, enabled=False):
            outputs = {name: self.heads[name](features) for name, features in pooled.items()}
            return self._losses(outputs, labels)

    def _losses(self, outputs: dict[str, tuple[Tensor, ...]], labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        lambda_rot, lambda_id, lambda_kl, id_temperature, kl_temperature = self.settings.unbind()
        weights: dict[str, Tensor | float] = {
            "class": 1.0,
            "rotation": lambda_rot,
            "instance": lambda_id,
            "mutual": lambda_kl,
        }
        turns = torch.arange(TURNS * len(labels), device=labels.device) // len(labels)
        weighted: list[Tensor] = []
        logged: dict[str, Tensor] = {}
        for name, (class_logits, *of_views) in outputs.items():
            terms = {"class": F.cross_entropy(class_logits, labels.repeat(self.views_per_image))}
            if of_views:
                rotation_logits, projections = of_views
                terms["rotation"] = F.cross_entropy(rotation_logits, turns)
                terms["instance"] = instance_loss(projections.unflatten(0, (TURNS, -1)), id_temperature)
            if peers := [output[0] for other, output in outputs.items() if other != name]:
                mutual = [mutual_loss(class_logits, peer, kl_temperature) for peer in peers]
                terms["mutual"] = torch.stack(mutual).mean()
            weighted += [weights[term] * value for term, value in terms.items()]
            logged |= {f"{name}/{term}_loss": value for term, value in terms.items()}
        return torch.stack(weighted).sum(), logged
