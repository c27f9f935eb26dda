"""From pixels to features, with a model's frozen networks."""

from typing import Self

import torch
from torch import Tensor, nn

from fsldist.common.errors import UserError
from fsldist.common.hardware import usable_gpus
from fsldist.data.augment import Pixels
from fsldist.evaluation.model import Model, as_tensors
from fsldist.heads.base import unit
from fsldist.models.backbone import channels_last
from fsldist.models.building import build_backbone
from fsldist.models.conv_norm import fold_batch_norm
from fsldist.models.packed_linear import pack_linear_layers


class Embedder(nn.Module):
    """Images [images, side, side, 3], from 0 to 255, to features [images, positions, channels], in fp32.

    With `local` the positions are the feature map's; without, there is one.
    """

    def __init__(self, model: Model, local: bool) -> None:
        super().__init__()
        self.local = local
        self.pixels = Pixels(model.size)
        with torch.random.fork_rng([]):  # The weights that it draws are replaced, and the caller's seed is not ours.
            self.backbones = {name: build_backbone(architecture) for name, architecture in model.networks.items()}
        self.networks = nn.ModuleList(self.backbones.values())  # By number: the exporter cannot spell `.global`.
        for name, backbone in self.backbones.items():
            try:
                backbone.load_state_dict(as_tensors(model.weights[name]))
            except RuntimeError as error:
                raise UserError(
                    f"The weights do not fit {model.networks[name].backbone} as it is now: {error}"
                ) from None
        fold_batch_norm(self.eval())
        self.requires_grad_(False)

    def tuned_for(self, device: torch.device) -> Self:
        """For inference alone: it may then have no gradient, and cannot be exported."""
        channels_last(self, device)
        if device.type == "cpu":
            pack_linear_layers(self)
        return self

    def forward(self, images: Tensor, augmentation: Tensor | None = None) -> Tensor:
        inputs = self.pixels(images, augmentation)
        features = [backbone.image_features(inputs, self.local).float() for backbone in self.backbones.values()]
        # Each network has unit length before they are joined, so that both count alike.
        return features[0] if len(features) == 1 else torch.cat([unit(feature) for feature in features], dim=2)


def images_per_batch(size: int) -> int:
    """On the CPU, few enough that the activations stay in cache."""
    return max(1, (1 << 22 if usable_gpus() else 1 << 16) // size**2)
