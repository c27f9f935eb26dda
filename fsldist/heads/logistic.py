"""Multinomial logistic regression, fitted to many episodes at once."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from fsldist.heads.base import Head, State, length, pooled, positive, products, unit

TOLERANCE = 1e-7
MAX_NEWTON_STEPS = 100


class LogisticRegression(Head):
    """Minimises `C · Σ cross-entropy + ½ ‖weights‖²`, with an unpenalised intercept, as scikit-learn does.

    Features are averaged over positions and, with `normalize`, scaled to unit length.
    """

    paper = "Tian et al. 2020", "https://arxiv.org/abs/2003.11539"
    trainable = False
    # At the usual 1, it answers with whichever class has the most photos.
    classifier_settings: ClassVar[dict[str, Any]] = {"C": 100.0}

    def __init__(self, C: float = 1.0, normalize: bool = True) -> None:
        super().__init__()
        positive(C=C)
        self.C, self.normalize = C, normalize

    def condition(self, support: Tensor, members: Tensor) -> State:
        support = pooled(support)
        weights, intercept = self.fit(unit(support) if self.normalize else support, members)
        return {"weights": weights, "intercept": intercept}

    def classify(self, state: State, query: Tensor) -> Tensor:
        query = pooled(query)
        scores = products(query, state["weights"])
        if self.normalize:  # Scaling the few scores spares a pass over the many channels.
            scores = scores / length(query)
        return scores + state["intercept"]

    @torch.no_grad()
    def fit(self, features: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """features: [episodes, images, channels]. Returns weights [E, ways, channels], intercept [E, 1, ways]."""
        mean = features.mean(dim=1, keepdim=True)
        # The intercept absorbs the mean, and without it the problem is far better conditioned.
        centred = features - mean
        design = centred.double()
        images, channels = features.shape[1:]
        # A Newton direction need only be rough, so most work is in fp32 where the conditioning is known to allow.
        rough_type = torch.float32 if self.normalize and self.C * images < 1e5 else torch.float64
        if channels <= 2 * images:
            solution, intercept = _solve(design, members, self.C, rough_type)
            weights = solution.mT.to(features.dtype)
        else:
            # The weights lie in the span of the support set, so a root of its Gram matrix will do as features.
            gram = design @ design.mT
            diagonal = gram.diagonal(dim1=1, dim2=2)
            diagonal += 1e-12 * diagonal.sum(dim=1, keepdim=True) + 1e-30
            root = torch.linalg.cholesky_ex(gram).L
            solution, intercept = _solve(root, members, self.C, rough_type)
            mixture = torch.linalg.solve_triangular(root.mT, solution, upper=True)
            weights = mixture.mT.to(features.dtype) @ centred
        return weights, intercept.to(features.dtype) - mean @ weights.mT


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=(1, 2), keepdim=True)


def _solve(features: Tensor, members: Tensor, C: float, rough_type: torch.dtype) -> tuple[Tensor, Tensor]:
    """Newton's method with a line search. An episode stops on its own, so its batch does not affect it.

    Returns weights [episodes, channels, ways] and an intercept [episodes, 1, ways].
    """
    episodes, images, channels = features.shape
    ways = members.shape[2]
    # Ways come before images in what follows: softmax is much faster along a middle axis than a short last one.
    targets = members.mT.to(features.dtype).contiguous()
    intercept_scale = (ways / (images * C)) ** 0.5  # Gives the intercept about the curvature of a weight.
    design = torch.cat([features, features.new_full((episodes, images, 1), intercept_scale)], dim=2)
    transposed = design.mT.contiguous()
    penalty = torch.cat([features.new_full((channels,), 1 / C), features.new_zeros(1)])
    rough, rough_transposed, rough_penalty = (x.to(rough_type) for x in (design, transposed, penalty))

    def objective(theta: Tensor) -> tuple[Tensor, Tensor]:
        log_p = (theta @ transposed).log_softmax(dim=1)
        return 0.5 * _dot(theta * penalty, theta) - _dot(targets, log_p), log_p.exp()

    def newton_direction(gradient: Tensor, p: Tensor, active: Tensor) -> Tensor:
        """Conjugate gradients, until the residual is a hundredth of the gradient."""
        scale = _dot(gradient, gradient).sqrt().clamp_min(1e-100)  # Or fp32 would underflow near the optimum.
        residual, p = (gradient / -scale).to(rough.dtype), p.to(rough.dtype)
        direction = torch.zeros_like(residual)
        search, size = residual, _dot(residual, residual)
        enough = 1e-4 * size
        for _ in range(ways * (channels + 1)):
            change = p * (search @ rough_transposed)
            curved = torch.baddbmm(
                search * rough_penalty, change.addcmul_(p, change.sum(dim=1, keepdim=True), value=-1), rough
            )
            stride = torch.where(active, size / _dot(search, curved), 0)
            direction, residual = (direction.addcmul(stride, search), residual.addcmul(stride, curved, value=-1))
            previous, size = size, _dot(residual, residual)
            active = active & (size > enough)
            if not active.any():
                break
            search = residual.addcmul(torch.where(active, size / previous, 0), search)
        return direction * scale

    theta = features.new_zeros(episodes, ways, channels + 1)
    value, p = objective(theta)
    for _ in range(MAX_NEWTON_STEPS):
        gradient = torch.baddbmm(theta * penalty, p - targets, design)
        active = _dot(gradient, gradient) > (TOLERANCE / max(C, 1) ** 0.5) ** 2 * images
        if not active.any():
            break
        direction = newton_direction(gradient, p, active)
        promised = 1e-4 * _dot(gradient, direction)
        while True:
            new_value, p = objective(theta + direction)
            too_far = new_value > value * (1 + 1e-12) + promised + 1e-14
            if not too_far.any():
                break
            shrink = torch.where(too_far, 0.5, 1)
            direction, promised = direction * shrink, promised * shrink
        theta, value = theta + direction, new_value
    return theta[..., :-1].mT, theta[..., -1:].mT * intercept_scale
