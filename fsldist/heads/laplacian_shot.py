"""LaplacianShot: a query goes to a near prototype, and with its neighbours among the queries."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, closeness, pooled, positive, unit
from fsldist.heads.bd_cspn import rectified_prototypes

TILE = 512


class LaplacianShot(Head):
    """Repeats `p ← softmax(−‖z − prototype‖² + smoothing · Σ p of its neighbours)`, with BD-CSPN's prototypes."""

    paper = "Ziko et al. 2020", "https://arxiv.org/abs/2006.15486"
    transductive = centred = True
    trainable = False

    def __init__(self, steps: int = 20, neighbours: int = 2, smoothing: float = 0.7) -> None:
        super().__init__()
        positive(steps=steps, neighbours=neighbours, smoothing=smoothing)
        self.steps, self.neighbours, self.smoothing = steps, neighbours, smoothing

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = unit(pooled(query))
        prototypes = rectified_prototypes(unit(pooled(state["support"])), state["members"], query)
        nearest = self._nearest(query).mT.flatten(1)[:, None].expand(-1, prototypes.shape[1], -1)
        logits = alone = closeness(prototypes, query.mT)
        for _ in range(self.steps):
            of_neighbours = logits.softmax(dim=1).gather(2, nearest).unflatten(2, (-1, query.shape[1]))
            logits = alone.add(of_neighbours.sum(dim=2), alpha=self.smoothing)
        return logits.mT

    def _nearest(self, query: Tensor) -> Tensor:
        """[episodes, queries, neighbours], a tile at a time, since a whole split may be the queries."""
        tiles, count = [], query.shape[1]
        for start in range(0, count, TILE):
            cosines = query[:, start : start + TILE] @ query.mT
            cosines.diagonal(start, dim1=1, dim2=2).fill_(-torch.inf)
            tiles.append(cosines.topk(min(self.neighbours, count - 1), dim=2).indices)
        return torch.cat(tiles, dim=1)
