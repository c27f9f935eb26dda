"""Meta-Baseline: the cosine to each class mean. Train it from a pretrained run, with `--init`."""

from torch import Tensor

from fsldist.heads.base import Head, Learnt, State, class_means, length, pooled, positive, products, unit


class MetaBaseline(Head):
    """Logits are `scale · cos(z, p)`, where p is the mean of a class's raw features. The scale is learnt."""

    paper = "Chen et al. 2021", "https://arxiv.org/abs/2003.04390"

    def __init__(self, scale: float = 10.0) -> None:
        super().__init__()
        positive(scale=scale)
        self.scale = Learnt(scale)

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"directions": unit(class_means(pooled(support), members))}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        return products(query, state["directions"]) * (self.scale() / length(query))
