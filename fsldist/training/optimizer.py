"""The optimiser of a recipe, and its state as plain named tensors."""

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from fsldist.runs.checkpoints import under
from fsldist.training.config import Recipe


def build_optimizer(model: nn.Module, recipe: Recipe) -> Optimizer:
    if recipe.optimizer == "sgd":
        return SGD(model.parameters(), recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay, fused=True)
    kind = Adam if recipe.optimizer == "adam" else AdamW
    return kind(model.parameters(), recipe.lr, (recipe.momentum, 0.999), weight_decay=recipe.weight_decay, fused=True)


def optimizer_state(optimizer: Optimizer, model: nn.Module) -> dict[str, Tensor]:
    return {
        f"{name}/{key}": tensor
        for name, parameter in model.named_parameters()
        for key, tensor in optimizer.state.get(parameter, {}).items()
    }


def restore_optimizer(optimizer: Optimizer, model: nn.Module, state: dict[str, Tensor]) -> None:
    for name, parameter in model.named_parameters():
        for key, tensor in under(f"{name}/", state).items():
            # A fused kernel needs the state in its parameter's memory layout, which the file does not keep.
            like = parameter if tensor.shape == parameter.shape else tensor
            optimizer.state[parameter][key] = torch.empty_like(like, device=parameter.device).copy_(tensor)
