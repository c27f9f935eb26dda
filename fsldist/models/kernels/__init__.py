"""Numba kernels for the backbones on x86 CPUs. Numba is slow to import, so each module is loaded at its first use."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import has_torch_function

PANEL = 16
"""The output channels that a convolution works on at once."""
BLOCK = 48
"""The tiles that Winograd's convolution works on at once."""


def fits_vectors(channels: int) -> bool:
    """AVX2 has no fast way to store part of a vector."""
    capability = torch.backends.cpu.get_cpu_capability()
    return capability == "AVX512" or (capability == "AVX2" and channels % 8 == 0)


def threads_for(items: int) -> int:
    return max(1, min(torch.get_num_threads(), items))


def up_to_multiple(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def can_take(maps: Tensor) -> bool:
    """Whether these are plain channels-last maps, in a pass that nothing records or transforms."""
    return (
        maps.is_cpu
        and not (torch.compiler.is_compiling() or has_torch_function((maps,)))
        and not torch._C._are_functorch_transforms_active()
        and maps.is_contiguous(memory_format=torch.channels_last)
    )


def as_array(maps: Tensor) -> NDArray[Any]:
    """[images, height, width, channels], of channels-last maps. NumPy has no bf16, so that is given as int16."""
    pixels = maps.detach().permute(0, 2, 3, 1)
    return (pixels.view(torch.int16) if maps.dtype == torch.bfloat16 else pixels).numpy()
