"""α-TIM: TIM with Tsallis entropies, which allow for queries that are not balanced."""

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.heads._adam import Adam
from fsldist.heads.base import Head, State, class_means, closeness, pooled, positive, unit


class AlphaTIM(Head):
    """Adam on `CE(support) − H(mean p) + mean H(p)`, where `H(p) = (1 − Σ p^α) / (α − 1)`.

    p is the softmax of `−scale · ‖z − prototype‖² / 2`. Without `alpha`, it is 2 at one shot, 7 from five, and else 5.
    """

    paper = "Veilleux et al. 2021", "https://arxiv.org/abs/2204.11181"
    transductive = True
    trainable = False

    def __init__(self, alpha: float | None = None, steps: int = 100, lr: float = 1e-3, scale: float = 15.0) -> None:
        super().__init__()
        positive(steps=steps, lr=lr, scale=scale)
        if alpha is not None and not alpha > 1:
            raise UserError(f"alpha must be over 1, not {alpha!r}. At 1 the entropy is Shannon's, as in the tim head.")
        self.alpha, self.steps, self.lr, self.scale = alpha, steps, lr, scale

    @torch.no_grad()
    def classify(self, state: State, query: Tensor) -> Tensor:
        _, size, ways = state["members"].shape
        alpha = self.alpha or (2 if size < 2 * ways else 5 if size < 5 * ways else 7)
        images = unit(torch.cat([pooled(state["support"]), pooled(query)], dim=1))
        targets, columns = state["members"].mT.to(images.dtype), images.mT.contiguous()
        weights = class_means(images[:, :size], state["members"])
        optimiser = Adam(weights, self.lr)
        for _ in range(self.steps):
            fitted, p = (self.scale / 2 * closeness(weights, columns)).softmax(dim=1).tensor_split([size], dim=2)
            # The objective's gradient for the logits. By hand, it needs no graph.
            pull = p * (p.mean(dim=2, keepdim=True).pow(alpha - 1) - p.pow(alpha - 1)) * (alpha / (alpha - 1))
            of_queries = (pull - p * pull.sum(dim=1, keepdim=True)) / p.shape[2]
            slope = self.scale * torch.cat([(fitted - targets) / size, of_queries], dim=2)
            optimiser.step((slope @ images).addcmul_(weights, slope.sum(dim=2, keepdim=True), value=-1))
        return self.scale / 2 * closeness(weights, columns[:, :, size:]).mT
