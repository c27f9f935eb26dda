"""Relation networks: a small learnt network scores a query's feature map beside each class's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.heads.base import Head, State, as_maps, class_means, members_of, positive, side_of

LEAST_SIDE_UNPADDED = 10
TILE_ELEMENTS = 1 << 20


class Relation(Head):
    """Two blocks of convolution, BatchNorm, ReLU and max-pooling, and two linear layers, on the two maps joined.

    The loss is the squared error of the logits' sigmoid, or else their `cross_entropy`.
    """

    paper = "Sung et al. 2018", "https://arxiv.org/abs/1711.06025"
    uses_descriptors = True

    def __init__(self, channels: int, width: int = 64, hidden: int = 8, cross_entropy: bool = False) -> None:
        super().__init__()
        positive(width=width, hidden=hidden)
        self.cross_entropy = cross_entropy
        self.first, self.first_norm = nn.Conv2d(2 * channels, width, 3, bias=False), nn.BatchNorm2d(width)
        self.second, self.second_norm = nn.Conv2d(width, width, 3, bias=False), nn.BatchNorm2d(width)
        self.scorer = nn.Sequential(nn.Flatten(), nn.LazyLinear(hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def check_shots(self, shots: int, positions: int) -> None:
        side_of(positions)

    def condition(self, support: Tensor, members: Tensor) -> State:
        means = class_means(support.flatten(2), members).unflatten(2, support.shape[2:])
        return {"classes": self._half_of_first(means, 0)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        classes, tiles = state["classes"], [query]
        if not (self.training or query.is_cuda or torch.compiler.is_exporting()):  # So that the pairs stay in cache.
            tiles = list(query.split(max(1, TILE_ELEMENTS // classes.numel()), dim=1))
        return torch.cat([self._scores(classes, tile) for tile in tiles], dim=1)

    def query_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.cross_entropy:
            return super().query_loss(logits, labels)
        return F.mse_loss(logits.sigmoid(), members_of(labels, logits.shape[1]).to(logits.dtype))

    def _half_of_first(self, images: Tensor, half: int) -> Tensor:
        """A convolution of two joined maps is the sum of one of each. So an image has it once, and not once a pair."""
        maps = F.conv2d(as_maps(images), self.first.weight.chunk(2, dim=1)[half], padding=_padding(images))
        return maps.permute(0, 2, 3, 1).unflatten(0, images.shape[:2])

    def _scores(self, classes: Tensor, query: Tensor) -> Tensor:
        pairs = self._half_of_first(query, 1)[:, :, None] + classes[:, None]
        maps = _pooled_and_rectified(self.first_norm(pairs.flatten(0, 2).permute(0, 3, 1, 2)))
        maps = _pooled_and_rectified(self.second_norm(F.conv2d(maps, self.second.weight, padding=_padding(query))))
        return self.scorer(maps).view(pairs.shape[:3])


def _padding(images: Tensor) -> int:
    """The paper has none, which would leave nothing of a small map."""
    return 1 if side_of(images.shape[2]) < LEAST_SIDE_UNPADDED else 0


def _pooled_and_rectified(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps, min(2, maps.shape[2])).relu()
