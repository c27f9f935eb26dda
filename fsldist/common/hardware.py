"""The choices that depend on the device."""

from typing import Literal

import torch

Precision = Literal["auto", "bf16", "fp32"]


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def uses_bf16(device: torch.device, precision: Precision) -> bool:
    """`auto` takes bf16 where the hardware computes it natively: emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, bf16: bool) -> torch.autocast:
    # A CUDA graph must not capture cached casts of the weights.
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)
