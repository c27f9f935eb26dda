"""Label augmentation: a class that is turned by a right angle counts as another class."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.methods.base import Logged, Setup
from fsldist.methods.baseline_plus_plus import CosineClassifier
from fsldist.methods.fusion import TURNS, Fusion
from fsldist.settings.bounds import Positive, Share
from fsldist.settings.recipe import PretrainRecipe


class TurnedClasses(Fusion):
    """The share `turned` of each batch is turned, in equal parts by 90, 180 and 270 degrees. A cosine classifier, as in
    Baseline++, tells all pairs of a class and a turn apart.

    Its authors show each image under all four turns. Here an image has one, so a step costs no more than a plain one.
    """

    paper = "Lee et al. 2020", "https://arxiv.org/abs/1910.05872"
    recipe_changes: ClassVar[dict[str, Any]] = {"networks": ("local",), "rotations": False}

    def __init__(self, setup: Setup, turned: Share = 0.5, scale: Positive = 10.0) -> None:
        super().__init__(setup)
        self.turned = turned
        for name, heads in self.heads.items():
            heads.classifier = CosineClassifier(setup, name, TURNS * setup.classes, scale)

    def _by_turn(self, batch: Tensor) -> tuple[Tensor, ...]:
        """A batch is in random order, so its last images can be the turned ones."""
        each = int(self.turned * len(batch)) // (TURNS - 1)
        return batch.split([len(batch) - each * (TURNS - 1), *[each] * (TURNS - 1)])

    def views(self, images: Tensor) -> Tensor:
        parts = self._by_turn(images.permute(0, 2, 3, 1))  # Joined in this order, the result is channels-last.
        return torch.cat([part.rot90(turn, (1, 2)) for turn, part in enumerate(parts)]).contiguous().permute(0, 3, 1, 2)

    def forward(self, views: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, Logged]:
        pairs = torch.cat([TURNS * part + turn for turn, part in enumerate(self._by_turn(labels))])
        pooled = {name: self.features(views, progress, name) for name in self.backbones}
        return self.loss_of(pooled, lambda logits: F.cross_entropy(logits, pairs))

    @classmethod
    def check(cls, recipe: PretrainRecipe) -> None:
        super().check(recipe)
        if recipe.rotations:
            raise UserError("turned-classes turns the images itself. Leave out --rotations.")
