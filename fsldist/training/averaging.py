"""A moving average of the weights, which is validated and kept in their place."""

import torch
from torch import Tensor, nn


class Average:
    def __init__(self, model: nn.Module, horizon: float, stored: dict[str, Tensor]) -> None:
        """horizon: the steps over which a weight's share falls by a factor of e. With 0, nothing is averaged."""
        self.horizon = horizon
        self.live = {name: t for name, t in model.state_dict().items() if horizon and t.is_floating_point()}
        self.weights = {name: t.clone().copy_(stored.get(name, t)) for name, t in self.live.items()}

    def update(self, steps_done: int) -> None:
        if self.live:
            # A plain mean at first, so that the random starting weights leave nothing behind.
            share = 1 / max(1, min(self.horizon, steps_done))
            torch._foreach_lerp_(list(self.weights.values()), list(self.live.values()), share)
