"""What a classifier keeps of a photo: features [positions, channels].

For a head on descriptors the positions are the map's. For any other the first is the pooled feature, and any that
follow are *details*: the descriptors of the map that are least like each other. All of those have unit length.
"""

import torch
from torch import Tensor

from fsldist.evaluation.embedding import Embedder
from fsldist.evaluation.model import Model
from fsldist.heads.base import unit

DETAILS = 16


class Extractor(Embedder):
    def __init__(self, model: Model, local: bool, details: bool) -> None:
        """There are `details` only where the networks' maps have as many channels as their pooled features."""
        super().__init__(model, local, unit_length=True)
        self.details = details and not local

    def features(self, inputs: Tensor) -> list[Tensor]:
        if not self.details:
            return super().features(inputs)
        found = [backbone.pooled_and_descriptors(inputs) for backbone in self.backbones.values()]
        positions = {each.shape[1] for each in found}
        return found if len(positions) == 1 and min(positions) > DETAILS else [each[:, :1] for each in found]

    def forward(self, images: Tensor, augmentation: Tensor | None = None) -> Tensor:
        features = super().forward(images, augmentation)
        if self.local or features.shape[1] == 1:
            return features
        descriptors = features[:, 1:]
        places = most_distinct(descriptors, DETAILS, descriptors.mean(dim=1, keepdim=True))
        return torch.cat([features[:, :1], _at(descriptors, places)], dim=1)


def most_distinct(vectors: Tensor, count: int, start: Tensor) -> Tensor:
    """The places [sets, count] among unit vectors [sets, places, channels]. Each is the least like `start`
    [sets, 1, channels] and those before it."""
    likeness, places = (vectors @ unit(start).mT)[..., 0], []
    for _ in range(count):
        places.append(place := likeness.argmin(dim=1, keepdim=True))
        likeness = torch.maximum(likeness, (vectors @ _at(vectors, place).mT)[..., 0])
    return torch.cat(places, dim=1)


def _at(vectors: Tensor, places: Tensor) -> Tensor:
    """Not `take_along_dim`, which would fix the number of images in an export."""
    return vectors.gather(1, places[..., None].expand(-1, -1, vectors.shape[2]))


def directions_of(features: Tensor, local: bool) -> Tensor:
    """[photos, channels]: one unit vector for each photo."""
    return unit(features.mean(dim=1) if local else features[:, 0])
