"""Baseline++: pretraining with a cosine classifier. The head of that name scores it."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fsldist.heads.base import unit
from fsldist.methods.base import Setup
from fsldist.methods.fusion import Fusion
from fsldist.settings.bounds import Positive


class CosineClassifier(nn.Module):
    def __init__(self, setup: Setup, network: str, classes: int, scale: float) -> None:
        super().__init__()
        self.scale, self.unread = scale, setup.architectures[network].spared_features
        channels = setup.channels(network) - self.unread
        self.directions = nn.Parameter(unit(torch.randn(classes, channels)))
        self.lengths = nn.Parameter(torch.ones(classes))

    def forward(self, features: Tensor) -> Tensor:
        return unit(features[:, self.unread :]) @ unit(self.directions).T * (self.scale * self.lengths)


class BaselinePlusPlus(Fusion):
    """A class's logit is `scale · g · cos(z, w)`. As in its authors' code, each class learns its own g, from 1."""

    paper = "Chen et al. 2019", "https://arxiv.org/abs/1904.04232"
    recipe_changes: ClassVar[dict[str, Any]] = {"networks": ("local",), "rotations": False, "head": "baseline++"}

    def __init__(self, setup: Setup, scale: Positive = 2.0) -> None:
        super().__init__(setup)
        for name, heads in self.heads.items():
            heads.classifier = CosineClassifier(setup, name, setup.classes, scale)
