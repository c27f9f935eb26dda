"""Linear layers through oneDNN, for inference in fp32. Torch's own go through MKL, which is half as fast on AMD."""

import platform

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        # Some models read a layer's weight, and do not call it.
        self.weight, self.bias = layer.weight, layer.bias
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


def pack_linear_layers(model: nn.Module) -> None:
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for name, child in model.named_children():
        if type(child) is nn.Linear:
            setattr(model, name, PackedLinear(child))
        else:
            pack_linear_layers(child)
