"""SimpleShot: the nearest class mean of features that are centred and of unit length."""

from torch import Tensor

from fsldist.heads.base import Head, State, class_means, length, pooled, products, unit


class SimpleShot(Head):
    """Logits are cosines. The commands subtract the mean training feature first; in your own code, do so yourself."""

    paper = "Wang et al. 2019", "https://arxiv.org/abs/1911.04623"
    centred = True
    trainable = False

    def condition(self, support: Tensor, members: Tensor) -> State:
        support = pooled(support)
        return {"directions": unit(class_means(support, members / length(support)))}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        return products(query, state["directions"]) / length(query)
