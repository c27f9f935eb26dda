"""The optimiser of a recipe. Its learning rate is a tensor and its state never moves, so a CUDA graph can replay it."""

from collections import defaultdict
from collections.abc import Collection

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fsldist.training.config import Recipe
from fsldist.training.muon import Muon


class _Sgd:
    def __init__(self, weights: list[Tensor], gradients: list[Tensor], momentum: float, decay: float) -> None:
        self.weights, self.gradients, self.momentum, self.decay = weights, gradients, momentum, decay
        self.state = {"momentum_buffer": list(map(torch.zeros_like, weights))}

    def step(self, lr: Tensor) -> None:
        sgd(
            self.weights, self.gradients, [*self.state["momentum_buffer"]], fused=True,
            lr=lr, momentum=self.momentum, weight_decay=self.decay, dampening=0, nesterov=False, maximize=False,
        )  # fmt: skip


class _Adam:
    decoupled = False

    def __init__(self, weights: list[Tensor], gradients: list[Tensor], momentum: float, decay: float) -> None:
        self.weights, self.gradients, self.momentum, self.decay = weights, gradients, momentum, decay
        self.state = {key: list(map(torch.zeros_like, weights)) for key in ("exp_avg", "exp_avg_sq")}
        self.state["step"] = [weight.new_zeros(()) for weight in weights]

    def step(self, lr: Tensor) -> None:
        state = self.state
        adam(
            self.weights, self.gradients, state["exp_avg"], state["exp_avg_sq"], [], state["step"], fused=True,
            lr=lr, beta1=self.momentum, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
            weight_decay=self.decay, decoupled_weight_decay=self.decoupled,
        )  # fmt: skip


class _AdamW(_Adam):
    decoupled = True


def _is_hidden_matrix(name: str, weight: Tensor) -> bool:
    return name.startswith("backbones.") and weight.ndim in (2, 4) and min(weight.shape[:2]) > 3


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view with a row for each output. Convolutions are channels-last."""
    return tensor if tensor.ndim == 2 else tensor.permute(0, 2, 3, 1).view(len(tensor), -1)


class Optimizer:
    """With Muon, the backbones' hidden weight matrices are its own, and AdamW has the rest."""

    def __init__(
        self, weights: dict[str, Tensor], gradients: dict[str, Tensor], unused: Collection[str], recipe: Recipe
    ) -> None:
        """`unused` weights do not decay: with no gradient, they then stay as they are."""
        usual_rule = {"sgd": _Sgd, "adam": _Adam, "adamw": _AdamW, "muon": _AdamW}[recipe.optimizer]
        alike: dict[tuple[type, float, object], dict[str, tuple[Tensor, Tensor]]] = defaultdict(dict)
        for name, weight in weights.items():
            decay = 0.0 if name in unused else recipe.weight_decay
            if recipe.optimizer == "muon" and _is_hidden_matrix(name, weight):
                matrix = _as_matrix(weight.detach())
                alike[Muon, decay, matrix.shape][name] = matrix, _as_matrix(gradients[name])
            else:
                alike[usual_rule, decay, None][name] = weight.detach(), gradients[name]

        self.lr = torch.zeros((), device=next(iter(weights.values())).device)
        self.rules: list[_Sgd | _Adam | Muon] = []
        self.state: dict[str, Tensor] = {}
        for (kind, decay, _), members in alike.items():
            its_weights, its_gradients = zip(*members.values(), strict=True)
            self.rules.append(rule := kind(list(its_weights), list(its_gradients), recipe.momentum, decay))
            for key, tensors in rule.state.items():
                self.state |= {f"{name}/{key}": tensor for name, tensor in zip(members, tensors, strict=True)}

    def step(self) -> None:
        for rule in self.rules:
            rule.step(self.lr)

    def restore(self, stored: dict[str, Tensor]) -> None:
        for name, tensor in stored.items():
            self.state[name].copy_(tensor)
