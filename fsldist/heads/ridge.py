"""Ridge regression from features of unit length to one-hot labels, the solver of Bertinetto et al. 2019."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, length, pooled, positive, products, unit


def solve_regularised(rows: Tensor, ridge: Tensor | float, right: Tensor) -> Tensor:
    """`right (XᵀX + ridge · I)⁻¹` for the rows X, through the smaller of its two systems."""
    over_channels = rows.shape[2] <= rows.shape[1]
    gram = rows.mT @ rows if over_channels else rows @ rows.mT
    system = gram + ridge * torch.eye(gram.shape[2], dtype=gram.dtype, device=gram.device)
    root = torch.linalg.cholesky_ex(system).L  # Without `_ex`, a GPU would be waited for.

    def solved(vectors: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(root.mT, vectors, upper=True, left=False)
        return torch.linalg.solve_triangular(root, half, upper=False, left=False)

    return solved(right) if over_channels else (right - solved(right @ rows.mT) @ rows) / ridge


class Ridge(Head):
    """Logits are `z (XᵀX + ridge · I)⁻¹ XᵀY`. There is no bias."""

    trainable = False

    def __init__(self, ridge: float = 1.0) -> None:
        super().__init__()
        positive(ridge=ridge)
        self.ridge = ridge

    def condition(self, support: Tensor, members: Tensor) -> State:
        x = unit(pooled(support))
        return {"weights": solve_regularised(x, self.ridge, members.mT.to(x.dtype) @ x)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        return products(query, state["weights"]) / length(query)
