"""R2D2: ridge regression on the support set, through which the backbone is trained."""

from torch import Tensor

from fsldist.heads.base import FLATTENED, Head, Learnt, State, pooled, positive, products
from fsldist.heads.ridge import ridge_weights


class R2D2(Head):
    """Logits are `scale · z Xᵀ (XXᵀ + ridge · I)⁻¹ Y`. The ridge and the scale are learnt."""

    paper = "Bertinetto et al. 2019", "https://arxiv.org/abs/1805.08136"
    recipe_changes = FLATTENED

    def __init__(self, ridge: float = 50.0, scale: float = 10.0) -> None:
        super().__init__()
        positive(ridge=ridge, scale=scale)
        self.ridge, self.scale = Learnt(ridge), Learnt(scale)

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"weights": ridge_weights(pooled(support), members, self.ridge())}

    def classify(self, state: State, query: Tensor) -> Tensor:
        return self.scale() * products(pooled(query), state["weights"])
