"""The description from which a backbone is rebuilt, and the one place that knows which kinds there are."""

import functools
import itertools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from fsldist.common.errors import UserError, few
from fsldist.common.plugins import Registry
from fsldist.models.backbone import NEEDS_MAPS, Backbone, PlainBackbone, Pooling, Renormalise, channels_last
from fsldist.models.four_blocks import ConvBlock, FourBlocks, QuickBlock, ResidualBlock
from fsldist.models.timm_backbone import TimmBackbone
from fsldist.settings.arguments import built, defaults_of
from fsldist.settings.recipe import QUICK_RESNET, TIMM

BLOCK_CHANNELS = {"resnet12": (64, 160, 320, 640), "conv4": (64, 64, 64, 64), QUICK_RESNET: (16, 48, 96, 832)}
SHIPPED_BACKBONES = list(BLOCK_CHANNELS)


BACKBONES = Registry("backbone", nn.Module, reserved=(*SHIPPED_BACKBONES, f"{TIMM}NAME"))


@dataclass(frozen=True)
class Architecture:
    backbone: str
    """A shipped one, `timm:NAME`, or the name of a user's file."""
    width: float = 1.0
    pooled_blocks: int = 3
    """How many of the four blocks, from the first on, have a 2×2 max-pool. In the quick ResNet, from the last back."""
    nonlocal_after: tuple[int, ...] = ()
    """The blocks, counted from 1, that a non-local block follows."""
    dropout: float = 0.0
    dropblock: float = 0.0
    dropblock_size: int = 5
    pretrained: dict[str, Any] | None = None
    """What rebuilds a timm model."""
    size: int | None = None
    """The input size that gives lazy layers their shapes."""
    slope: float | None = None
    """Of the leaky ReLU that ends each of the four blocks. None: 0.1 in ResNet-12, 0.2 in Conv-4."""
    pooling: Pooling | Literal["bdc"] = "mean"
    """How the map of the four blocks becomes one vector."""
    normalisation: dict[str, list[float]] | None = None
    """The `mean` and `std` that converted weights were trained with."""
    cropping: dict[str, Any] | None = None
    """The fields of the `Transform` that converted weights were tested with, where it is not the usual one."""
    bdc_channels: int = 128

    @property
    def is_own(self) -> bool:
        return self.backbone not in SHIPPED_BACKBONES and not self.backbone.startswith(TIMM)

    @property
    def code(self) -> str | None:
        """A hash of the user's backbone, as it is now."""
        return BACKBONES[self.backbone].code if self.is_own else None

    def unread_fields(self) -> list[str]:
        """Those of a recipe that do not apply to this kind of backbone."""
        if self.backbone in SHIPPED_BACKBONES:
            return []
        takes_width = self.is_own and "width" in defaults_of(BACKBONES[self.backbone].kind)
        return ["pooled_blocks", "pooling", "bdc_channels", "dropout", "dropblock", *([] if takes_width else ["width"])]

    def check(self, size: int) -> None:
        if self.nonlocal_after and self.backbone not in SHIPPED_BACKBONES:
            raise UserError(f"{self.backbone} has no place for a non-local block. Use --networks local local.")
        if not self.shape(size)[0]:
            raise UserError(f"Images of {size} pixels are too small for this backbone. Lower --pooled-blocks.")

    @property
    def trained_elsewhere(self) -> bool:
        """Whether its weights began in timm or a converted checkpoint, and so may have seen any test class."""
        return bool(self.pretrained or self.normalisation)

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """How it wants its images cropped and resized. None: as every other backbone gets them."""
        return self.pretrained.get("preprocessing") if self.pretrained else self.cropping

    @property
    def block_channels(self) -> list[int]:
        return [max(2, round(channels * self.width)) for channels in BLOCK_CHANNELS[self.backbone]]

    @property
    def spared_features(self) -> int:
        """How many of its first pooled features a cosine classifier of the training classes leaves out.

        They then keep more of what those classes have no use for, and new classes do.
        """
        has_some = self.backbone == QUICK_RESNET and self.pooling in ("mean", "max")
        return QuickBlock.narrow_part(self.block_channels[-1]) if has_some else 0

    def shape(self, size: int, local: bool = True) -> tuple[int, int]:
        """(positions, channels) of the features of an image of `size` pixels. A vector is one position."""
        if self.backbone not in SHIPPED_BACKBONES:
            return _measured(json.dumps(asdict(self)), size, local, self.code)[0]
        positions, channels = (size >> self.pooled_blocks) ** 2, self.block_channels[-1]
        if local:
            return positions, channels
        if self.pooling == "bdc":
            return 1, self.bdc_channels * (self.bdc_channels + 1) // 2
        return 1, positions * channels if self.pooling == "flatten" else channels

    def returns_maps(self, size: int) -> bool:
        """A user's backbone may return vectors instead."""
        return self.backbone in SHIPPED_BACKBONES or _measured(json.dumps(asdict(self)), size, True, self.code)[1]

    def require_maps(self, size: int) -> None:
        if not self.returns_maps(size):
            raise UserError(NEEDS_MAPS)

    def build(self) -> Backbone:
        """With fresh weights, all drawn now from torch's generator."""
        if self.pretrained:
            return TimmBackbone(**{key: value for key, value in self.pretrained.items() if key != "preprocessing"})
        inputs = Renormalise(**self.normalisation) if self.normalisation else None
        if self.backbone not in SHIPPED_BACKBONES:
            return self._build_own(inputs)
        return FourBlocks(
            self._blocks(),
            self.block_channels,
            nonlocal_after=self.nonlocal_after,
            dropout=self.dropout,
            dropblock=self.dropblock,
            dropblock_size=self.dropblock_size,
            pooling=self.pooling,
            bdc_channels=self.bdc_channels,
            inputs=inputs,
        )

    def _blocks(self) -> list[nn.Module]:
        widths = list(itertools.pairwise([3, *self.block_channels]))
        if self.backbone == QUICK_RESNET:
            return [QuickBlock(*pair, n > 4 - self.pooled_blocks, n) for n, pair in enumerate(widths, start=1)]
        kind = ResidualBlock if self.backbone == "resnet12" else ConvBlock
        slope = kind.slope if self.slope is None else self.slope
        return [kind(*pair, n <= self.pooled_blocks, slope) for n, pair in enumerate(widths, start=1)]

    def _build_own(self, inputs: Renormalise | None) -> Backbone:
        model = built(BACKBONES[self.backbone].kind, {}, f"the backbone {self.backbone}", width=self.width)
        backbone = model if isinstance(model, Backbone) and not inputs else PlainBackbone(model, inputs)
        if self.size and _lazy_weights(model):
            modes = {module: module.training for module in backbone.modules()}
            self._output(backbone.eval(), torch.zeros(2, 3, self.size, self.size))
            for module, mode in modes.items():
                module.training = mode
        if names := _lazy_weights(model):
            raise UserError(f"The backbone {self.backbone} has lazy layers that no image reaches: {few(names)}.")
        return backbone

    @torch.no_grad()
    def _output(self, backbone: Backbone, images: Tensor) -> Tensor:
        """What it makes of the images, which must be maps or vectors."""
        try:
            output = backbone(images)
        except (RuntimeError, TypeError, ValueError) as error:
            size = images.shape[-1]
            raise UserError(f"The backbone {self.backbone} fails on images of {size} pixels: {error}") from None
        if not isinstance(output, Tensor) or output.ndim not in (2, 4) or len(output) != len(images):
            found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserError(
                f"For N = {len(images)} images the backbone {self.backbone} returns {found}. "
                "It must return maps [N, channels, height, width] or vectors [N, channels]."
            )
        return output


def build_backbones(networks: Mapping[str, Architecture]) -> nn.ModuleDict:
    """The named networks of a run, such as the local/global pair. They share no parameters."""
    return nn.ModuleDict({name: architecture.build() for name, architecture in networks.items()})


def _lazy_weights(model: nn.Module) -> list[str]:
    return [name for name, tensor in [*model.named_parameters(), *model.named_buffers()] if is_lazy(tensor)]


@functools.cache
@torch.no_grad()
def _measured(described: str, size: int, local: bool, _code: str | None) -> tuple[tuple[int, int], bool]:
    """Of an architecture, given as JSON, that has no formula: its features' shape, and whether it returns maps."""
    architecture = Architecture(**json.loads(described))
    with torch.random.fork_rng([]):  # A run's weights must not depend on whether this was asked before.
        backbone = replace(architecture, size=architecture.size or size).build().eval()
        image = torch.randn(1, 3, size, size)
        if isinstance(backbone, TimmBackbone):
            try:
                _, positions, channels = backbone.image_features(image, local).shape
            except RuntimeError as error:
                raise UserError(f"{architecture.backbone} fails on images of {size} pixels: {error}") from None
            return (positions, channels), True
        channels_last(backbone, image.device)  # As it will be run, so that what fails in that layout fails now.
        output = architecture._output(backbone, image.contiguous(memory_format=torch.channels_last))
        if isinstance(backbone, PlainBackbone):
            beside_another = architecture._output(backbone, torch.cat([image, image.flip(3) + 1]))[:1]
            if (beside_another - output).norm() > 1e-3 * output.norm():
                raise UserError(
                    f"In eval mode the backbone {architecture.backbone} gives one image different features in "
                    "different batches. It uses the statistics of a batch, or draws random numbers."
                )
    positions = output.shape[2:].numel() if local else 1
    return (positions, output.shape[1]), output.ndim == 4
