"""Ridge regression from features of unit length to one-hot labels."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, length, pooled, positive, products, unit


def _solved(right: Tensor, gram: Tensor, ridge: Tensor | float) -> Tensor:
    """`right (gram + ridge · I)⁻¹`."""
    system = gram + ridge * torch.eye(gram.shape[2], dtype=gram.dtype, device=gram.device)
    root = torch.linalg.cholesky_ex(system).L  # Without `_ex`, a GPU would be waited for.
    half = torch.linalg.solve_triangular(root.mT, right, upper=True, left=False)
    return torch.linalg.solve_triangular(root, half, upper=False, left=False)


def solve_regularised(rows: Tensor, ridge: Tensor | float, right: Tensor) -> Tensor:
    """`right (XᵀX + ridge · I)⁻¹` for the rows X, through the smaller of its two systems."""
    if rows.shape[2] <= rows.shape[1]:
        return _solved(right, rows.mT @ rows, ridge)
    return (right - _solved(right @ rows.mT, rows @ rows.mT, ridge) @ rows) / ridge


def ridge_weights(x: Tensor, members: Tensor, ridge: Tensor | float) -> Tensor:
    """[episodes, ways, channels]: `Yᵀ (XXᵀ + ridge · I)⁻¹ X`, through the smaller of its two systems."""
    labels = members.mT.to(x.dtype)
    if x.shape[2] <= x.shape[1]:
        return _solved(labels @ x, x.mT @ x, ridge)
    return _solved(labels, x @ x.mT, ridge) @ x


class Ridge(Head):
    """Logits are `z (XᵀX + ridge · I)⁻¹ XᵀY`. There is no bias."""

    paper = "Bertinetto et al. 2019", "https://arxiv.org/abs/1805.08136"
    trainable = False

    def __init__(self, ridge: float = 1.0) -> None:
        super().__init__()
        positive(ridge=ridge)
        self.ridge = ridge

    def condition(self, support: Tensor, members: Tensor) -> State:
        return {"weights": ridge_weights(unit(pooled(support)), members, self.ridge)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        return products(query, state["weights"]) / length(query)
