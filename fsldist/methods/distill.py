"""Distillation: the networks also learn the class probabilities of a finished run, which `--teacher` names."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.methods.base import Logged, Setup
from fsldist.methods.fusion import Fusion, mutual_loss
from fsldist.models.architecture import build_backbones
from fsldist.settings.bounds import Positive, Share


class Teacher(nn.Module):
    """Frozen networks, each with its classifier."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # Its weights are loaded, so they must not move the student's seed.
            self.backbones = build_backbones(setup.teacher)
            widths = {name: network.shape(setup.size, local=False)[1] for name, network in setup.teacher.items()}
            self.classifiers = nn.ModuleDict({name: nn.Linear(widths[name], setup.classes) for name in widths})
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """The mean of its networks' logits."""
        pooled = {name: backbone.image_features(images, False)[:, 0] for name, backbone in self.backbones.items()}  # type: ignore[operator]
        with torch.autocast(images.device.type, enabled=False):
            return torch.stack([self.classifiers[name](pooled[name]) for name in pooled]).mean(dim=0)


class Distill(Fusion):
    """The class loss is `(1 − weight) · CE + weight · T² · KL(teacher ‖ student)`, at the temperature T.

    The teacher sees the upright view of each image, and that is the target of all its views.
    """

    paper = "Tian et al. 2020", "https://arxiv.org/abs/2003.11539"
    needs_teacher = True

    def __init__(self, setup: Setup, weight: Share = 0.5, temperature: Positive = 4.0) -> None:
        super().__init__(setup)
        self.teacher, self.weight, self.temperature = Teacher(setup), weight, temperature

    def forward(self, views: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, Logged]:
        taught = self.teacher(views[: len(labels)]).repeat(self.views_per_image, 1)

        def class_loss(logits: Tensor) -> Tensor:
            hard = F.cross_entropy(logits, labels.repeat(self.views_per_image))
            return (1 - self.weight) * hard + self.weight * mutual_loss(logits, taught, self.temperature)

        return self.loss_of({name: self.features(views, progress, name) for name in self.backbones}, class_loss)
