"""LaplacianShot (Ziko et al. 2020): a query goes to a near prototype, and with its neighbours among the queries."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, closeness, pooled, positive, unit
from fsldist.heads.bd_cspn import rectified_prototypes


class LaplacianShot(Head):
    """Repeats `p ← softmax(−‖z − prototype‖² + smoothing · Σ p of its neighbours)`, with BD-CSPN's prototypes."""

    transductive = centred = True
    trainable = False

    def __init__(self, steps: int = 20, neighbours: int = 2, smoothing: float = 0.7) -> None:
        super().__init__()
        positive(steps=steps, neighbours=neighbours, smoothing=smoothing)
        self.steps, self.neighbours, self.smoothing = steps, neighbours, smoothing

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = unit(pooled(query))
        prototypes = rectified_prototypes(unit(pooled(state["support"])), state["members"], query)
        cosines = query @ query.mT
        cosines.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
        nearest = cosines.topk(min(self.neighbours, query.shape[1] - 1), dim=2).indices
        is_neighbour = cosines.zero_().scatter_(2, nearest, 1)
        logits = alone = closeness(prototypes, query.mT)
        for _ in range(self.steps):
            logits = torch.baddbmm(alone, logits.softmax(dim=1), is_neighbour.mT, alpha=self.smoothing)
        return logits.mT
