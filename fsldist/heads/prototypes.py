"""The nearest class mean, as in ProtoNet (Snell et al. 2017)."""

import torch
from torch import Tensor, nn

from fsldist.heads.base import Head, State, class_means, pooled, products


class Prototypes(Head):
    """Logits are minus the squared distances, times a scale that starts at 1 and that episodic training learns."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"means": class_means(pooled(support), members)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query, means = pooled(query), state["means"]
        of_query, of_means = (torch.linalg.vector_norm(x, dim=2, keepdim=True).square() for x in (query, means))
        return (2 * products(query, means) - of_query - of_means.mT) * self.log_scale.exp()
