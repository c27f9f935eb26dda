"""The first convolution of a backbone in fp32 on the CPU. Torch's own is slow on only three channels."""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from fsldist.models.kernels import PANEL, as_array, fits_vectors, threads_for, up_to_multiple

NARROWEST = 12


@functools.cache
def _kernels() -> Any:
    from fsldist.models.kernels import colours

    return colours


def suits(images: Tensor, outputs: int) -> bool:
    is_wide = images.shape[3] >= NARROWEST and outputs % PANEL == 0 and fits_vectors(outputs)
    return images.shape[1] == 3 and is_wide and not images.requires_grad


def bordered(images: Tensor) -> NDArray[np.float32]:
    """[images, rows, 3 × columns], with a pixel of zeros all round."""
    return F.pad(images.permute(0, 2, 3, 1).flatten(2), (3, 3, 1, 1)).numpy()


def _run(kernel: Any, images: Tensor, *arrays: object) -> None:
    threads = threads_for(len(images))
    sides = [up_to_multiple(count, _kernels().ROWS) for count in (images.shape[3], _kernels().PATCH)]
    kernel(threads, bordered(images), *arrays, np.zeros((threads, *sides), np.float32))


def convolved(images: Tensor, weight: Tensor) -> Tensor:
    panels = weight.detach().permute(0, 2, 3, 1).reshape(-1, PANEL, _kernels().PATCH).mT.contiguous().numpy()
    shape = len(images), len(weight), *images.shape[2:]
    out = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
    _run(_kernels().convolve, images, panels, as_array(out))
    return out


def weight_gradient(images: Tensor, upstream: Tensor) -> Tensor:
    outputs, kernels = upstream.shape[1], _kernels()
    of_each = torch.zeros(len(images), outputs // PANEL, up_to_multiple(kernels.PATCH, kernels.ROWS), PANEL)
    _run(kernels.add_gradient, images, as_array(upstream), of_each.numpy())
    return of_each.sum(dim=0)[:, : kernels.PATCH].mT.reshape(outputs, 3, 3, 3).permute(0, 3, 1, 2)
