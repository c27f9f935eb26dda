"""ANIL: MAML in which only the last layer adapts to the support set."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsldist.heads.base import FLATTENED, Head, State, pooled, positive, products


class ANIL(Head):
    """A linear layer takes `steps` steps of `θ ← θ − lr · ∇ CE(support)`, or `test_steps` at test.

    Its start is learnt for the first `classes` classes, and is zero for any others. With `first_order`, training
    takes the steps for constants.
    """

    paper = "Raghu et al. 2020", "https://arxiv.org/abs/1909.09157"
    recipe_changes = FLATTENED

    def __init__(
        self,
        channels: int,
        steps: int = 5,
        test_steps: int = 10,
        lr: float = 0.01,
        first_order: bool = False,
        classes: int = 5,
    ) -> None:
        super().__init__()
        positive(steps=steps, test_steps=test_steps, lr=lr, classes=classes)
        self.steps, self.test_steps, self.lr, self.first_order = steps, test_steps, lr, first_order
        self.weights, self.bias = nn.Parameter(torch.zeros(classes, channels)), nn.Parameter(torch.zeros(classes, 1))

    def start(self, ways: int) -> tuple[Tensor, Tensor]:
        """Weights [ways, channels] and a bias [ways, 1]."""
        rows = (0, 0, 0, ways - len(self.weights))
        return F.pad(self.weights, rows), F.pad(self.bias, rows)

    @property
    def steps_now(self) -> int:
        return self.steps if self.training else self.test_steps

    def condition(self, support: Tensor, members: Tensor) -> State:
        x = pooled(support).detach() if self.first_order else pooled(support)
        targets = members.mT.to(x.dtype)
        weights, bias = (each.expand(len(x), -1, -1) for each in self.start(members.shape[2]))
        for _ in range(self.steps_now):
            # The gradient for the logits, written out, so that one product serves all episodes.
            slope = (torch.baddbmm(bias, weights, x.mT).softmax(dim=1) - targets) / x.shape[1]
            if self.first_order:
                slope = slope.detach()
            weights = torch.baddbmm(weights, slope, x, alpha=-self.lr)
            bias = bias - self.lr * slope.sum(dim=2, keepdim=True)
        return {"weights": weights, "bias": bias}

    def classify(self, state: State, query: Tensor) -> Tensor:
        return products(pooled(query), state["weights"]) + state["bias"].mT
