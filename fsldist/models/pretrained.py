"""Pretrained backbones from timm. Once fetched, one is rebuilt from its name and its weights, with no network."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from fsldist.common.errors import UserError, require, unknown
from fsldist.common.normalisation import MEAN, STD
from fsldist.models.architecture import TIMM, Architecture
from fsldist.models.backbone import Backbone

USUAL_SIZE = 224
LARGEST_KEPT_SIZE = 384
"""A model made for larger images, as DINOv2 is for 518 pixels, gets the usual size: a fifth of the work."""


class TimmBackbone(Backbone):
    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, mean: Sequence[float], std: Sequence[float], fixed_size: int | None) -> None:
        super().__init__()
        require("timm", "timm", f"The backbone {name}")
        import timm

        # With a prefix, a name from a stored file would make timm read other files or the network.
        if name not in timm.list_models():
            raise unknown("timm architecture", name, timm.list_models())
        self.model = timm.create_model(name, num_classes=0, img_size=fixed_size)
        ours, theirs = torch.tensor([MEAN, STD])[..., None, None], torch.tensor([mean, std])[..., None, None]
        self.register_buffer("scale", ours[1] / theirs[1], persistent=False)
        self.register_buffer("shift", (ours[0] - theirs[0]) / theirs[1], persistent=False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """BatchNorm keeps its pretrained statistics. Those of a few classes would undo what the weights were fit to."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        found = self.model.forward_features(images * self.scale + self.shift)  # type: ignore[operator]
        if found.ndim == 3:  # Tokens, of which the first stand for no place in the image.
            patches = found[:, getattr(self.model, "num_prefix_tokens", 0) :]
            return patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
        return found.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", None) == "NHWC" else found

    def features(self, images: Tensor, local: bool, progress: Tensor | float = 1.0) -> Tensor:
        """The pooled feature is the model's own, such as a transformer's class token."""
        return super().features(images, local) if local else self.model(images * self.scale + self.shift)[:, None]


@torch.no_grad()
def fetch(backbone: str, size: int | None) -> tuple[Architecture, dict[str, Tensor], int]:
    """The architecture, weights and input size of `timm:NAME`. With no size, the model's own."""
    require("timm", "timm", backbone)
    import timm

    name = backbone.removeprefix(TIMM)
    if ":" not in name and not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models(pretrained=True))
    try:
        model = timm.create_model(name, pretrained=True, num_classes=0)
        config: dict = model.pretrained_cfg  # type: ignore[assignment]
        size = size or (own if (own := config["input_size"][-1]) <= LARGEST_KEPT_SIZE else USUAL_SIZE)
        fixed_size = size if config.get("fixed_input_size") else None
        if fixed_size and fixed_size != config["input_size"][-1]:  # timm resamples the position embedding.
            model = timm.create_model(name, pretrained=True, num_classes=0, img_size=size)
        settings = {"name": config["architecture"], "mean": list(config["mean"]), "std": list(config["std"])}
        architecture = Architecture(backbone, pretrained=settings | {"fixed_size": fixed_size})
        rebuilt = TimmBackbone(**architecture.pretrained or {}).eval()
        rebuilt.model.load_state_dict(model.state_dict())
        probe = torch.linspace(-1, 1, 3 * size**2).view(1, 3, size, size)
        is_same = torch.allclose(rebuilt.model(probe), model.eval()(probe), atol=1e-4)
    except Exception as error:  # The hub's client and each of a thousand models have errors of their own.
        raise UserError(f"Cannot load {backbone}{f' for {size} pixels' if size else ''}: {error}") from None
    if not is_same:
        raise UserError(f"{backbone} changes timm's architecture {config['architecture']}, which is not supported.")
    return architecture, rebuilt.state_dict(), size
