"""WATF: DN4 on the descriptors that pass a weighted adaptive threshold."""

import torch
from torch import Tensor

from fsldist.heads.base import HeadOutput, Selection, State, length, unit
from fsldist.heads.dn4 import DN4


def prototypes(support: Tensor, members: Tensor, kept: Tensor | None = None) -> Tensor:
    """The direction of the mean of each class's raw descriptors: [episodes, ways, channels]."""
    per_image = support.sum(dim=2) if kept is None else (kept[:, :, None].to(support.dtype) @ support)[:, :, 0]
    return unit(members.mT.to(support.dtype) @ per_image)


def descriptor_weights(descriptors: Tensor, directions: Tensor) -> Tensor:
    """How much each descriptor resembles the episode's classes (Eq. 3 and 4).

    descriptors: [episodes, images, positions, channels]; directions: [episodes, ways, channels], of unit length.
    Returns [episodes, images, positions].
    """
    products = (directions @ descriptors.flatten(1, 2).mT).unflatten(2, (-1, descriptors.shape[2]))
    # Over positions: a softmax over ways would average to a constant.
    return (products / length(descriptors)[:, None, :, :, 0]).softmax(dim=3).mean(dim=1)


def above_threshold(weights: Tensor, pooled: bool) -> Tensor:
    """Where a weight is above μ − σ: of all the images of its episode if `pooled`, else of its own image."""
    deviation, mean = torch.std_mean(weights, dim=(1, 2) if pooled else 2, correction=0, keepdim=True)
    # With a margin for rounding: where all weights are equal, it would else decide which of them are kept.
    are_equal = deviation <= 16 * torch.finfo(weights.dtype).eps * mean
    return (weights > mean - deviation) | are_equal


def among_heaviest_of_class(weights: Tensor, members: Tensor, k: int) -> Tensor:
    """Where a support descriptor is one of its class's k heaviest, or ties with one."""
    candidates = weights.topk(min(k, weights.shape[2]), dim=2).values
    by_class = torch.where(members.mT[..., None], candidates[:, None], -1).flatten(2)
    least = by_class.topk(k, dim=2).values[..., -1]
    return weights >= (members * least[:, None]).sum(dim=2, keepdim=True)


class WATF(DN4):
    """Drops the descriptors that least resemble the episode's classes, then scores the rest as DN4 does.

    The paper pools the queries' threshold over all queries, which makes it transductive. With
    `transductive=False` each query has its own, and its logits do not depend on the others.
    """

    paper = "Yan 2024", "https://arxiv.org/abs/2408.15924"

    def __init__(
        self, k: int = 3, temperature: float | None = None, transductive: bool = True, tile: int | None = None
    ) -> None:
        super().__init__(k, temperature, tile)
        self.transductive = transductive

    def condition(self, support: Tensor, members: Tensor) -> State:
        plain = support.detach()
        weights = self._weights(plain, prototypes(plain, members))
        kept = above_threshold(weights, pooled=True) | among_heaviest_of_class(weights, members, self.k)
        filtered = {"weights": weights, "kept": kept, "directions": prototypes(plain, members, kept)}
        return self.bank(support, members, kept) | filtered

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self._output(state, query).logits

    def judge(self, support: Tensor, members: Tensor, query: Tensor) -> HeadOutput:
        return self._output(self.condition(support, members), query)

    def _output(self, state: State, query: Tensor) -> HeadOutput:
        weights = self._weights(query.detach(), state["directions"])
        kept = above_threshold(weights, pooled=self.transductive) | (weights >= weights.amax(dim=2, keepdim=True))
        return HeadOutput(self.score(state, query, kept), Selection(state["weights"], state["kept"], weights, kept))

    def _weights(self, images: Tensor, directions: Tensor) -> Tensor:
        tiles = self.tiles(directions.shape[1], images)
        return torch.cat([descriptor_weights(tile, directions) for (tile,) in tiles], dim=1)
