"""From images to features, with a run's frozen networks."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsldist.common.hardware import autocast, default_device, uses_bf16
from fsldist.data.augment import Pixels
from fsldist.data.cache import decoded, evaluation_transform
from fsldist.data.manifest import Split
from fsldist.heads.base import unit
from fsldist.models.architecture import Architecture
from fsldist.models.backbone import Backbone, channels_last, descriptors
from fsldist.models.conv_norm import fold_batch_norm
from fsldist.runs.checkpoints import Checkpoint
from fsldist.runs.run import Record


@dataclass(frozen=True)
class Model:
    """Frozen networks as plain data, which can be sent to an actor."""

    networks: dict[str, Architecture]
    weights: dict[str, dict[str, NDArray[np.generic]]]
    size: int
    step: int

    @classmethod
    def of(cls, record: Record, checkpoint: Checkpoint, names: list[str] | None = None) -> "Model":
        networks = {name: Architecture(**record.networks[name]) for name in names or record.networks}
        weights = {name: {k: t.numpy() for k, t in checkpoint.backbone(name).items()} for name in networks}
        return cls(networks, weights, record.size, checkpoint.step)

    def feature_shape(self, local: bool) -> tuple[int, int]:
        """(positions, channels) of one image's features."""
        architectures = list(self.networks.values())
        return architectures[0].positions(self.size) if local else 1, sum(a.channels for a in architectures)


class Embedder(nn.Module):
    """uint8 images [images, size, size, 3] to features [images, positions, channels], in fp32.

    With `local` the positions are the feature map's; without, there is one: their mean.
    """

    def __init__(self, model: Model, local: bool) -> None:
        super().__init__()
        self.local = local
        self.pixels = Pixels(model.size)
        self.backbones = nn.ModuleList()
        for name, architecture in model.networks.items():
            backbone = Backbone(architecture)
            backbone.load_state_dict({key: torch.tensor(array) for key, array in model.weights[name].items()})
            self.backbones.append(backbone)
        fold_batch_norm(self.eval())

    def forward(self, images: Tensor) -> Tensor:
        inputs = self.pixels(images)
        features = [descriptors(backbone(inputs)).float() for backbone in self.backbones]
        if not self.local:
            features = [feature.mean(dim=1, keepdim=True) for feature in features]
        # Each network has unit length before they are joined, so that both count alike.
        return features[0] if len(features) == 1 else torch.cat([unit(feature) for feature in features], dim=2)


def images_per_batch(size: int) -> int:
    """On the CPU, few enough that the activations stay in cache."""
    return max(1, (1 << 22 if torch.cuda.is_available() else 1 << 16) // size**2)


@torch.inference_mode()
def embed(job: tuple[Model, Split, bool], rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """The features of the given images of a split: [rows, positions, channels]."""
    model, split, local = job
    device = default_device()
    embedder = Embedder(model, local)
    channels_last(embedder, device)
    images = decoded(split, evaluation_transform(model.size))
    features = torch.empty(len(rows), *model.feature_shape(local), device=device)
    batch = images_per_batch(model.size)
    # fp32 on the CPU, so that a stored run scores the same on every processor.
    with autocast(device, device.type == "cuda" and uses_bf16(device, "auto")):
        for start in range(0, len(rows), batch):
            pixels = torch.from_numpy(images[rows[start : start + batch]])
            features[start : start + batch] = embedder(pixels.to(device))
    return features.cpu().numpy()
