"""The optimiser of a recipe. Its learning rate is a tensor and its state never moves, so a CUDA graph can replay it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fsldist.common.errors import UserError
from fsldist.settings.recipe import Recipe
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


def _by_weight(groups: Sequence[dict[str, Any]]) -> dict[int, dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    for group in groups:
        if "params" not in group or group.keys() - {"params", "lr_factor", "weight_decay"}:
            raise UserError(f"A parameter group has params, and lr_factor or weight_decay, not {sorted(group)}.")
        for weight in [group["params"]] if isinstance(group["params"], Tensor) else group["params"]:
            if found.setdefault(id(weight), group) is not group:
                raise UserError(f"A weight of the shape {list(weight.shape)} is in two parameter groups.")
    return found


class Optimizer:
    """With Muon, the backbones' hidden weight matrices are its own, and AdamW has the rest."""

    def __init__(
        self,
        weights: dict[str, Tensor],
        gradients: dict[str, Tensor],
        unused: Collection[str],
        recipe: Recipe,
        groups: Sequence[dict[str, Any]],
        bf16: bool,
    ) -> None:
        """`unused` weights do not decay: with no gradient, they then stay as they are. groups: a method's."""
        group_of = _by_weight(groups)
        usual_rule = {"sgd": _Sgd, "adam": _Adam, "adamw": _AdamW, "muon": _AdamW}[recipe.optimizer]
        alike: dict[tuple[type, float, float, object], dict[str, tuple[Tensor, Tensor]]] = defaultdict(dict)
        for name, weight in weights.items():
            group = group_of.get(id(weight), {})
            factor = group.get("lr_factor", 1.0)
            decay = 0.0 if name in unused else group.get("weight_decay", recipe.weight_decay)
            if recipe.optimizer == "muon" and _is_hidden_matrix(name, weight):
                matrix = _as_matrix(weight.detach())
                alike[Muon, factor, decay, matrix.shape][name] = matrix, _as_matrix(gradients[name])
            else:
                alike[usual_rule, factor, decay, None][name] = weight.detach(), gradients[name]

        self.lr = torch.zeros((), device=next(iter(weights.values())).device)
        self.rules: list[tuple[_Sgd | _Adam | Muon, float]] = []
        self.state: dict[str, Tensor] = {}
        for (kind, factor, decay, _), members in alike.items():
            its_weights, its_gradients = zip(*members.values(), strict=True)
            arguments = list(its_weights), list(its_gradients), recipe.momentum, decay
            rule = Muon(*arguments, bf16) if kind is Muon else kind(*arguments)
            self.rules.append((rule, factor))
            for key, tensors in rule.state.items():
                self.state |= {f"{name}/{key}": tensor for name, tensor in zip(members, tensors, strict=True)}

    def step(self) -> None:
        for rule, factor in self.rules:
            rule.step(self.lr if factor == 1 else self.lr * factor)

    def restore(self, stored: dict[str, Tensor]) -> None:
        for name, tensor in stored.items():
            self.state[name].copy_(tensor)


class Average:
    """A moving average of the weights, which is validated and kept in their place."""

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
