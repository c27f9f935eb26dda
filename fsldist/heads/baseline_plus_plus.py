"""Baseline++ at test: a cosine classifier is fitted to each support set. The method of that name trains for it."""

from fsldist.heads.finetune import Finetune


class BaselinePlusPlus(Finetune):
    """Logits are `scale · cos(z, w)`. Each w starts as its class's mean, and takes `steps` steps of Adam."""

    paper = "Chen et al. 2019", "https://arxiv.org/abs/1904.04232"

    def __init__(self, steps: int = 100, lr: float = 1e-3, scale: float = 2.0) -> None:
        super().__init__(False, steps, lr, scale)
