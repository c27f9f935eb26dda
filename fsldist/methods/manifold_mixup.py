"""Manifold mixup: two images' maps are mixed before a random block, and so are their labels."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from annotated_types import Ge, Le, MinLen
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.methods.base import Logged, Setup
from fsldist.methods.fusion import Fusion
from fsldist.models.architecture import SHIPPED_BACKBONES
from fsldist.settings.bounds import Positive
from fsldist.settings.recipe import PretrainRecipe

Blocks = Annotated[tuple[Annotated[int, Ge(1), Le(4)], ...], MinLen(1)]


class ManifoldMixup(Fusion):
    """Each batch draws one of `blocks`, and a share from Beta(alpha, alpha). Before block 1 the images are mixed.

    An image's partner is the one before it in the batch, under the same turn. All networks get the same mixture, so
    the rotation, instance and mutual losses hold as they are.
    """

    paper = "Verma et al. 2019", "https://arxiv.org/abs/1806.05236"
    alpha: Tensor
    blocks: Tensor

    def __init__(self, setup: Setup, alpha: Positive = 2.0, blocks: Blocks = (1, 2, 3, 4)) -> None:
        super().__init__(setup)
        self.register_buffer("alpha", torch.tensor(float(alpha)), persistent=False)
        self.register_buffer("blocks", torch.tensor(blocks), persistent=False)

    def draw(self) -> tuple[Tensor, Tensor]:
        """The block, and the partner's share. They stay on the device, so that a CUDA graph draws them anew."""
        block = self.blocks[torch.randint(len(self.blocks), (1,), device=self.blocks.device)][0]
        return block, torch.distributions.Beta(self.alpha, self.alpha, validate_args=False).sample()

    def forward(self, views: Tensor, labels: Tensor, progress: Tensor) -> tuple[Tensor, Logged]:
        block, share = self.draw()

        def mixed(maps: Tensor, number: int) -> Tensor:
            if not (maps.is_cuda or block == number):  # On a GPU, asking would mean waiting.
                return maps
            pixels = maps.permute(0, 2, 3, 1).unflatten(0, (-1, len(labels)))  # So the result is channels-last too.
            weight = (share * (block == number)).to(maps.dtype)
            return torch.lerp(pixels, pixels.roll(1, dims=1), weight).flatten(0, 1).permute(0, 3, 1, 2)

        def class_loss(logits: Tensor) -> Tensor:
            own, partners = (each.repeat(self.views_per_image) for each in (labels, labels.roll(1)))
            return (1 - share) * F.cross_entropy(logits, own) + share * F.cross_entropy(logits, partners)

        networks: dict[str, Any] = self.networks
        pooled = {name: each.pooled(each(views, progress, mixed), views.dtype)[:, 0] for name, each in networks.items()}
        return self.loss_of(pooled, class_loss)

    @classmethod
    def check(cls, recipe: PretrainRecipe) -> None:
        if recipe.backbone not in SHIPPED_BACKBONES:
            raise UserError(f"Manifold mixup mixes between the blocks of our own backbones, unlike {recipe.backbone}.")
