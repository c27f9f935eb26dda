"""A timm model as a backbone. It is rebuilt from its name and its weights, with no network."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fsldist.common.errors import require, unknown
from fsldist.models.backbone import Backbone, Renormalise, followed_by_descriptors


class TimmBackbone(Backbone):
    def __init__(
        self,
        name: str,
        mean: Sequence[float],
        std: Sequence[float],
        fixed_size: int | None,
        enlarged_size: int | None = None,
        pool: str | None = None,
        from_last_stage: bool = False,
    ) -> None:
        """The defaults are for stored files that lack those settings, and so must not change.

        enlarged_size: what images are resized to first. pool: timm's `global_pool`, where not the model's default.
        from_last_stage: whether the map is that of the last stage, as the model's final features are none.
        """
        super().__init__()
        self.enlarged_size, self.from_last_stage = enlarged_size, from_last_stage
        require("timm", "timm", f"The backbone {name}")
        import timm

        # With a prefix, a name from a stored file would make timm read other files or the network.
        if name not in timm.list_models():
            raise unknown("timm architecture", name, timm.list_models())
        self.model = timm.create_model(name, num_classes=0, img_size=fixed_size)
        if pool:
            self.model.reset_classifier(0, pool)  # type: ignore[operator]
        self.renormalise = Renormalise(mean, std)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """BatchNorm keeps its pretrained statistics. Those of a few classes would undo what the weights were fit to."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        model: Any = self.model
        if self.from_last_stage:
            return model.forward_intermediates(self._inputs(images), indices=1, norm=True, intermediates_only=True)[0]
        return self._as_maps(model.forward_features(self._inputs(images)))

    def _as_maps(self, found: Tensor) -> Tensor:
        if found.ndim == 3:  # Tokens, of which the first stand for no place in the image.
            patches = found[:, getattr(self.model, "num_prefix_tokens", 0) :]
            return patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
        return found.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", None) == "NHWC" else found

    def image_features(self, images: Tensor, local: bool, progress: Tensor | float = 1.0) -> Tensor:
        """The pooled feature is the model's own, such as a transformer's class token."""
        return super().image_features(images, local) if local else self.model(self._inputs(images))[:, None]

    def pooled_and_descriptors(self, images: Tensor) -> Tensor:
        if self.from_last_stage:
            return super().pooled_and_descriptors(images)
        model: Any = self.model
        found = model.forward_features(self._inputs(images))
        return followed_by_descriptors(model.forward_head(found)[:, None], self._as_maps(found))

    def _inputs(self, images: Tensor) -> Tensor:
        if self.enlarged_size:
            images = F.interpolate(images, self.enlarged_size, mode="bicubic")
        return self.renormalise(images)
