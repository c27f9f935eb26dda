"""Which device there is, and the choices that depend on it."""

import functools
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from fsldist.common.notices import Notice, notify

Precision = Literal["auto", "bf16", "fp32"]


@functools.cache
def gpu_problem() -> str | None:
    """Why torch cannot use the GPUs that this machine has. None if it can, or if there are none."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        # The count comes from the driver, and includes GPUs on which CUDA cannot start.
        if not torch.cuda.device_count():
            return None
        build = f"torch {torch.__version__}, which is built for CUDA {torch.version.cuda}"
        if not torch.cuda.is_available():
            cause = str(warned[-1].message).partition(" Please")[0] if warned else "CUDA does not start."
            return f"{cause} Update NVIDIA's driver for {build}, or install a torch that fits the driver."
        oldest = min(
            (int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))), default=0
        )
        for index in range(torch.cuda.device_count()):
            major, minor = torch.cuda.get_device_capability(index)
            if 10 * major + minor < oldest:
                return (
                    f"The {torch.cuda.get_device_name(index)} is too old for {build}. Install a torch for an older "
                    "CUDA, or hide that card with CUDA_VISIBLE_DEVICES."
                )
    return None


def usable_gpus() -> int:
    if problem := gpu_problem():
        notify(Notice("unusable GPU", f"The GPU cannot be used, so the CPU does the work. {problem}"))
        return 0
    return torch.cuda.device_count()


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if usable_gpus() else torch.device("cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"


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


@contextmanager
def without_tf32(applies: bool) -> Iterator[None]:
    """Left to itself, cuDNN rounds the inputs of fp32 convolutions to 10 bits."""
    if not applies:
        yield
        return
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
