"""TIM: prototypes tuned to fit the support set and to tell the queries apart."""

import functools

import torch
from torch import Tensor

from fsldist.heads._adam import tuned_prototypes
from fsldist.heads.base import Head, State, class_means, pooled, positive, products, unit


class TIM(Head):
    """Adam on `cross_entropy · CE(support) − marginal · H(mean p) + conditional · mean H(p)`.

    p is the softmax of `scale` times the cosines to the prototypes. The marginal term favours balanced queries.
    """

    paper = "Boudiaf et al. 2020", "https://arxiv.org/abs/2008.11297"
    transductive = True
    trainable = False

    def __init__(
        self,
        steps: int = 50,
        lr: float = 1e-2,
        scale: float = 10.0,
        cross_entropy: float = 1.0,
        marginal: float = 1.0,
        conditional: float = 0.1,
    ) -> None:
        super().__init__()
        positive(steps=steps, lr=lr, scale=scale)
        self.steps, self.lr, self.scale = int(steps), lr, scale
        self.cross_entropy, self.marginal, self.conditional = cross_entropy, marginal, conditional

    @torch.no_grad()
    def classify(self, state: State, query: Tensor) -> Tensor:
        members = state["members"]
        images = unit(torch.cat([pooled(state["support"]), pooled(query)], dim=1))
        shots, targets = members.shape[1], members.mT.to(images.dtype)
        means, slope = class_means(images[:, :shots], members), functools.partial(self._slope, targets=targets)
        directions = tuned_prototypes(means, images, slope, self.steps, self.lr, self.scale)
        return self.scale * products(images[:, shots:], directions)

    def _slope(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The objective's gradient for logits [episodes, ways, support and queries]. By hand, it needs no graph."""
        shots, log_p = targets.shape[2], logits.log_softmax(dim=1)
        fitted, p = log_p.exp().tensor_split([shots], dim=2)
        log_marginal = p.mean(dim=2, keepdim=True).clamp_min(1e-30).log()
        pull = p * (self.marginal * log_marginal - self.conditional * log_p[:, :, shots:])
        of_queries = (pull - p * pull.sum(dim=1, keepdim=True)) / p.shape[2]
        return torch.cat([(fitted - targets) * (self.cross_entropy / shots), of_queries], dim=2)
