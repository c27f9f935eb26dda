"""Linear discriminant analysis on features of unit length, with the shrinkage of Kubokawa and Srivastava 2008."""

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, class_means, length, pooled, products, unit
from fsldist.heads.ridge import solve_regularised

NO_SPREAD = 1e-9


class LDA(Head):
    """Σ is the covariance of the n support features about their class means μ, and `P = d ((n − 1) Σ + tr Σ · I)⁻¹`.

    Logits are `zᵀPμ − ½ μᵀPμ`. With one image a class there is no Σ, and the nearest mean wins.
    """

    paper = "Kubokawa and Srivastava 2008", "https://doi.org/10.1016/j.jmva.2008.01.016"
    trainable = False

    def condition(self, support: Tensor, members: Tensor) -> State:
        x = unit(pooled(support))
        _, images, channels = x.shape
        means = class_means(x, members)
        residuals = x - members.to(x.dtype) @ means
        trace = torch.linalg.vector_norm(residuals, dim=(1, 2), keepdim=True).square() / max(images - 1, 1)
        weights = channels * solve_regularised(residuals, torch.where(trace > NO_SPREAD, trace, 1), means)
        return {"weights": weights, "bias": -0.5 * (weights * means).sum(dim=2)}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        return products(query, state["weights"]) / length(query) + state["bias"][:, None]
