"""ProtoNet: the nearest class mean."""

import torch
from torch import Tensor, nn

from fsldist.heads.base import Head, State, class_means, pooled, positive, squared_distances


class Prototypes(Head):
    """Logits are minus the squared distances, times a scale that episodic training learns, from `first_scale`."""

    paper = "Snell et al. 2017", "https://arxiv.org/abs/1703.05175"

    def __init__(self, first_scale: float = 1.0) -> None:
        super().__init__()
        positive(first_scale=first_scale)
        self.first_scale = first_scale
        self.log_scale = nn.Parameter(torch.zeros(()))

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"means": class_means(pooled(support), members)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        return -squared_distances(pooled(query), state["means"]) * (self.first_scale * self.log_scale.exp())
