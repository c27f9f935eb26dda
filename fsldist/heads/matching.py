"""Matching networks: a query attends to every support image, and takes their labels. There is no LSTM."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, Learnt, State, length, pooled, positive, unit


class Matching(Head):
    """`P(c) = Σ softmax(scale · cos(z, zᵢ))` over the images i of class c. The scale is learnt.

    Logits are `log P`, so their cross-entropy is the paper's loss. A class with more images is favoured.
    """

    paper = "Vinyals et al. 2016", "https://arxiv.org/abs/1606.04080"

    def __init__(self, scale: float = 10.0) -> None:
        super().__init__()
        positive(scale=scale)
        self.scale = Learnt(scale)

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"directions": unit(pooled(support)), "labels": members.mT.to(support.dtype)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        attention = (state["directions"] @ query.mT * (self.scale() / length(query).mT)).softmax(dim=1)
        return (state["labels"] @ attention).clamp_min(torch.finfo(query.dtype).tiny).log().mT
