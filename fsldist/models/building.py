"""From architectures to backbones with fresh weights."""

import functools
import json
from collections.abc import Mapping

import torch
from torch import nn

from fsldist.common.errors import UserError
from fsldist.models.architecture import SHIPPED_BACKBONES, Architecture, own_backbone
from fsldist.models.backbone import Backbone
from fsldist.models.four_blocks import FourBlocks
from fsldist.models.pretrained import TimmBackbone


def build_backbone(architecture: Architecture) -> Backbone:
    if architecture.pretrained:
        return TimmBackbone(**{key: value for key, value in architecture.pretrained.items() if key != "preprocessing"})
    if architecture.backbone in SHIPPED_BACKBONES:
        return FourBlocks(architecture)
    plugin = own_backbone(architecture.backbone)
    return plugin.load(Backbone)(**{"width": architecture.width} if "width" in plugin.arguments() else {})


def build_backbones(networks: Mapping[str, Architecture]) -> nn.ModuleDict:
    """The named networks of a run, such as the local/global pair. They share no parameters."""
    return nn.ModuleDict({name: build_backbone(architecture) for name, architecture in networks.items()})


@functools.cache
@torch.no_grad()
def measured_shape(described: str, size: int, local: bool) -> tuple[int, int]:
    """(positions, channels) of an architecture, given as JSON, that has no formula."""
    architecture = Architecture(**json.loads(described))
    with torch.random.fork_rng([]):  # A run's weights must not depend on whether this was asked before.
        backbone = build_backbone(architecture).eval()
    try:
        _, positions, channels = backbone.image_features(torch.zeros(1, 3, size, size), local).shape
    except RuntimeError as error:
        raise UserError(f"The backbone {architecture.backbone} fails on images of {size} pixels: {error}") from None
    return positions, channels
