"""The optimiser of a recipe, and its state as plain named tensors."""

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Muon, Optimizer

from fsldist.runs.checkpoints import under
from fsldist.training.config import Recipe


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view with a row for each output. Convolutions are channels-last."""
    return tensor if tensor.ndim == 2 else tensor.permute(0, 2, 3, 1).view(len(tensor), -1)


class Updater:
    """With Muon, the backbones' hidden weight matrices are its own, and AdamW has the rest."""

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        self.parameters = dict(model.named_parameters())
        self.matrices = {
            name: _as_matrix(weight.detach())
            for name, weight in self.parameters.items()
            if recipe.optimizer == "muon" and name.startswith("backbones.") and weight.ndim in (2, 4)
            if min(weight.shape[:2]) > 3
        }
        rest: dict[str, Tensor] = {name: p for name, p in self.parameters.items() if name not in self.matrices}
        lr, momentum, decay = recipe.lr, recipe.momentum, recipe.weight_decay
        if recipe.optimizer == "sgd":
            plain: Optimizer = SGD(rest.values(), lr, momentum, weight_decay=decay, fused=True)
        else:
            kind = Adam if recipe.optimizer == "adam" else AdamW
            plain = kind(rest.values(), lr, (momentum, 0.999), weight_decay=decay, fused=True)
        self.optimizers = {plain: rest}
        if self.matrices:
            muon = Muon(self.matrices.values(), lr, decay, momentum, adjust_lr_fn="match_rms_adamw")
            self.optimizers[muon] = self.matrices

    def clear(self, to_none: bool) -> None:
        if to_none:
            for parameter in self.parameters.values():
                parameter.grad = None
        elif gradients := [p.grad for p in self.parameters.values() if p.grad is not None]:
            torch._foreach_zero_(gradients)

    def step(self, lr: float) -> None:
        for name, matrix in self.matrices.items():
            gradient = self.parameters[name].grad
            matrix.grad = None if gradient is None else _as_matrix(gradient)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = lr
            optimizer.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": tensor
            for optimizer, parameters in self.optimizers.items()
            for name, parameter in parameters.items()
            for key, tensor in optimizer.state.get(parameter, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for optimizer, parameters in self.optimizers.items():
            for name, parameter in parameters.items():
                for key, tensor in under(f"{name}/", state).items():
                    # A fused kernel needs the state in its parameter's memory layout, which the file does not keep.
                    like = parameter if tensor.shape == parameter.shape else tensor
                    optimizer.state[parameter][key] = torch.empty_like(like, device=parameter.device).copy_(tensor)
