"""What every method is given, and what it decides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.data.manifest import Split
from fsldist.data.sampling import BatchSampler, Sampler
from fsldist.models.architecture import Architecture, build_backbones
from fsldist.models.backbone import Backbone
from fsldist.settings.recipe import FUSION_FIELDS, QUICK_RESNET, TIMM, PretrainRecipe, Recipe

Logged = Mapping[str, Tensor | float]


@dataclass(frozen=True)
class Setup:
    recipe: Any
    """With nothing left open."""
    architectures: Mapping[str, Architecture]
    classes: int
    """How many training classes there are."""
    size: int
    """The side of the images, in pixels."""
    teacher: Mapping[str, Architecture] = field(default_factory=dict)
    """The networks of `--teacher`."""

    def channels(self, network: str | None = None) -> int:
        """The width of a network's features. None: of the first."""
        return self.architectures[network or next(iter(self.architectures))].shape(self.size, local=False)[1]


class Method(nn.Module):
    """The networks of a run, and their loss on one group. Arguments after `setup` are its settings.

    As it stands, it is a way to pretrain one network on batches. A method implements `forward`.
    """

    paper: ClassVar[tuple[str, str] | None] = None
    """Its authors and year, and a link."""
    recipe_kind: ClassVar[type[Recipe]] = PretrainRecipe
    """Which tells the command that trains it."""
    recipe_changes: ClassVar[dict[str, Any]] = {"networks": ("local",)}
    """The fields that choosing this method sets, unless the user gives them. `head` says how it is scored."""
    histograms: ClassVar[dict[str, tuple[float, float]]] = {}
    """The logged values that are counts in equal bins, each with its range."""
    needs_teacher = False
    """Whether it has a module `teacher`, which gets the weights of `--teacher`."""
    views_per_image = 1
    capturable = True
    """Whether it never waits for the GPU, and so can be part of a CUDA graph."""
    compilable = True
    """Whether torch.compile can take it."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.backbones = build_backbones(setup.architectures)

    @property
    def networks(self) -> dict[str, Backbone]:
        return dict(self.backbones.items())  # type: ignore[arg-type]

    def features(self, images: Tensor, progress: Tensor | float = 1.0, network: str | None = None) -> Tensor:
        """Pooled: [images, channels]. None: of the first network."""
        return self.networks[network or next(iter(self.backbones))].image_features(images, False, progress)[:, 0]

    def views(self, images: Tensor) -> Tensor:
        """What `forward` gets of a group's cropped, recoloured and normalised images. It is shown in TensorBoard."""
        return images

    def forward(self, views: Tensor, labels: Tensor, progress: Tensor) -> Tensor | tuple[Tensor, Logged]:
        """The loss and, if wanted, values to log by name. progress: the share of the run that is done."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Each has `params`, and `lr_factor` or `weight_decay`. Weights in none follow the recipe."""
        return []

    def losses(self, images: Tensor, labels: Tensor, progress: Tensor) -> dict[str, Tensor]:
        """All that is logged, by TensorBoard's tags, with the loss first."""
        output = self(self.views(images), labels, progress)
        loss, logged = output if isinstance(output, tuple) else (output, {})
        if not (isinstance(loss, Tensor) and loss.ndim == 0):
            raise UserError(f"{type(self).__name__}.forward must return one loss, or that and a dict of values to log.")
        tagged = {"train/loss": loss}
        for name, value in logged.items():
            value = value.float() if isinstance(value, Tensor) else torch.full_like(loss, value)
            tagged.setdefault(
                name if "/" in name else f"train/{name}", value if name in self.histograms else value.mean()
            )
        return tagged

    @classmethod
    def sampler(cls, recipe: Any, split: Split) -> Sampler:
        """What draws the images of each group."""
        return BatchSampler(split, recipe.batch_size, recipe.seed)

    @classmethod
    def architectures(cls, recipe: Any, size: int) -> dict[str, Architecture]:
        architectures = {}
        for place, kind in enumerate(recipe.networks):
            earlier = recipe.networks[:place].count(kind)
            name = f"{kind}{earlier + 1}" if earlier else kind
            architectures[name] = architecture_of(recipe, size, 3, recipe.nonlocal_after if kind == "global" else ())
        return architectures

    @classmethod
    def without_effect(cls, recipe: Any) -> dict[str, str]:
        """The recipe's fields that it does not read, each with the reason."""
        return dict.fromkeys(FUSION_FIELDS, f"the method is {recipe.method}")

    @classmethod
    def check(cls, recipe: Any) -> None:
        """Refuses a recipe that it cannot train."""
        if recipe.backbone.startswith(TIMM):
            raise UserError(f"{recipe.backbone} is pretrained already. Score it with evaluate, or metatrain it.")


def architecture_of(recipe: Recipe, size: int, resnet_pools: int, nonlocal_after: tuple[int, ...] = ()) -> Architecture:
    usual_pools = {"resnet12": resnet_pools, QUICK_RESNET: 3 if size <= 48 else 4}.get(recipe.backbone, 2)
    pools = usual_pools if recipe.pooled_blocks is None else recipe.pooled_blocks
    dropblock_size = 2 if size <= 32 else 5
    return Architecture(
        recipe.backbone,
        recipe.width,
        pools,
        nonlocal_after,
        recipe.dropout,
        recipe.dropblock,
        dropblock_size,
        size=size,
        pooling=recipe.pooling,
        bdc_channels=recipe.bdc_channels,
    )
