"""Soft k-means (Ren et al. 2018), as in EASY (Bendou et al. 2022): the queries join the class means, each in part."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, closeness, pooled, positive, unit


class SoftKMeans(Head):
    """A query's shares are the softmax of `−scale · ‖z − mean‖²`, on centred features of unit length."""

    transductive = centred = True
    trainable = False

    def __init__(self, steps: int = 30, scale: float = 5.0) -> None:
        super().__init__()
        positive(steps=steps, scale=scale)
        self.steps, self.scale = steps, scale

    def classify(self, state: State, query: Tensor) -> Tensor:
        query, members = unit(pooled(query)), state["members"].mT.to(query.dtype)
        sums, shots = members @ unit(pooled(state["support"])), members.sum(dim=2, keepdim=True)
        columns, means = query.mT.contiguous(), sums / shots
        for _ in range(self.steps):
            shares = (self.scale * closeness(means, columns)).softmax(dim=1)
            means = torch.baddbmm(sums, shares, query).div_(shots + shares.sum(dim=2, keepdim=True))
        return self.scale * closeness(means, columns).mT
