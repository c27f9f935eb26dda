"""ProtoNet: the nearest class mean."""

import torch
from torch import Tensor, nn

from fsldist.heads.base import Head, State, class_means, pooled, squared_distances


class Prototypes(Head):
    """Logits are minus the squared distances, times a scale that starts at 1 and that episodic training learns."""

    paper = "Snell et al. 2017", "https://arxiv.org/abs/1703.05175"

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"means": class_means(pooled(support), members)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        return -squared_distances(pooled(query), state["means"]) * self.log_scale.exp()
