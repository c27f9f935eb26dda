"""Layers for inference on x86 CPUs, through oneDNN. Torch's own products go through MKL, which is half as fast on AMD.

Their weights are cast and laid out once. In bf16 they stand for what autocast would do on each call.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

from fsldist.models.conv import Conv

EVERY_NTH_KEY = 16
"""Those whose mean stands for that of all."""


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        # Some models read a layer's weight, and do not call it.
        self.weight, self.bias, self.dtype = layer.weight, layer.bias, dtype
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(dtype))
        self.packed_bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.applies_gelu = False

    def forward(self, inputs: Tensor) -> Tensor:
        activation, approximation = ("gelu", "none") if self.applies_gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(
            inputs.to(self.dtype), self.packed, self.packed_bias, activation, [], approximation
        )


class PlainAttention(nn.Module):
    """timm's usual attention as two products. In bf16 on a CPU, torch's fused one takes twice as long."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj = attention.qkv, attention.proj
        self.num_heads, self.scale = attention.num_heads, attention.scale

    def forward(self, tokens: Tensor, attn_mask: None = None, is_causal: bool = False) -> Tensor:
        """timm's blocks pass the last two. Images need neither."""
        assert attn_mask is None and not is_causal
        by_head = self.qkv(tokens).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = by_head.contiguous()
        # No softmax sees what all keys share. Without it the products are small, and so is their rounding to bf16.
        keys -= keys[:, :, ::EVERY_NTH_KEY].mean(dim=2, keepdim=True)
        attended = (queries.mul_(self.scale) @ keys.mT).softmax(dim=3) @ values
        return self.proj(attended.transpose(1, 2).flatten(2))


def pack_layers(model: nn.Module, bf16: bool = False) -> None:
    """With `bf16`, the model must then run under autocast."""
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for name, child in model.named_children():
        pack_layers(child, bf16)
        if type(child) is nn.Linear:
            setattr(model, name, PackedLinear(child, torch.bfloat16 if bf16 else torch.float32))
        elif isinstance(child, Conv):
            child.freeze()
        elif bf16 and type(child) is nn.Conv2d:
            child.bfloat16()
        elif bf16 and _is_timms(child, "Attention", "qkv", "proj"):
            setattr(model, name, PlainAttention(child))
        elif bf16 and _is_timms(child, "Mlp", "fc1", "act", "fc2"):
            _join_gelu(child)


def _is_timms(module: nn.Module, kind: str, *layers: str) -> bool:
    """Whether it is that class of `timm.layers`, and these are all of its layers that do anything."""
    working = {name for name, child in module.named_children() if not isinstance(child, nn.Identity | nn.Dropout)}
    return type(module).__module__.startswith("timm.layers.") and (type(module).__name__, working) == (kind, {*layers})


def _join_gelu(mlp: Any) -> None:
    if isinstance(mlp.fc1, PackedLinear) and type(mlp.act) is nn.GELU and mlp.act.approximate == "none":
        mlp.fc1.applies_gelu, mlp.act = True, nn.Identity()
