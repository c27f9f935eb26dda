"""A first convolution with the BatchNorm, pool and activation after it, as one operation on the CPU.

Its unpooled maps are a backbone's largest, and are never stored. BatchNorm needs none of them: the convolution is
linear, so their mean and variance follow from those of the image's patches.
"""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from fsldist.models import first_conv
from fsldist.models.conv import Conv
from fsldist.models.fused_norm import gradients_with_graph, pooled_and_rectified, update_running_statistics
from fsldist.models.kernels import PANEL, as_array, can_take, threads_for, up_to_multiple

FEWEST_CHANNELS = 32
"""With fewer, the patches' statistics take longer than passes over the maps."""


@functools.cache
def _kernels() -> Any:
    from fsldist.models.kernels import first_block

    return first_block


def suits(conv: nn.Module, images: Tensor) -> bool:
    if type(conv) is not Conv or conv.kernel_size != (3, 3) or conv.out_channels < FEWEST_CHANNELS:
        return False
    is_fp32 = images.dtype == conv.weight.dtype == torch.float32
    has_windows = len(images) > 0 and images.shape[2] > 1
    return can_take(images) and is_fp32 and has_windows and first_conv.suits(images, conv.out_channels)


def of_folded(conv: nn.Conv2d, images: Tensor, slope: float) -> Tensor:
    return _Pooled.apply(images, conv.weight, conv.bias, slope)


def of_training(conv: nn.Conv2d, norm: nn.BatchNorm2d, images: Tensor, slope: float) -> Tensor:
    """BatchNorm is folded into the weights, with this batch's statistics, and autograd differentiates the folding."""
    count, (patch_mean, patch_covariance) = images[:, 0].numel(), _patch_statistics(images)
    taps = conv.weight.permute(0, 2, 3, 1).flatten(1).double()
    mean, variance = taps @ patch_mean, (taps @ patch_covariance * taps).sum(dim=1).clamp_min(0)
    update_running_statistics(norm, mean, variance, count)
    gain = norm.weight * (variance + norm.eps).rsqrt()
    weight, bias = conv.weight * gain.float()[:, None, None, None], (norm.bias - gain * mean).float()
    return _Pooled.apply(images, weight, bias, slope)


def _room(images: Tensor) -> NDArray[np.float32]:
    room = np.zeros((threads_for(len(images)), 2, images.shape[3] + 1, _kernels().STRIDE), np.float32)
    room[..., _kernels().PATCH] = 1
    return room


def _patch_statistics(images: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the covariance, in float64."""
    kernels, room = _kernels(), _room(images)
    sums = torch.zeros(len(images), up_to_multiple(kernels.TERMS, kernels.ROWS), kernels.STRIDE)
    kernels.add_moments(len(room), first_conv.bordered(images), sums.numpy(), room)
    upper = sums.sum(dim=0, dtype=torch.float64)[: kernels.TERMS, : kernels.TERMS].triu() / images[:, 0].numel()
    moments = upper + upper.triu(1).T
    mean = moments[:-1, -1]  # The last term is 1.
    return mean, moments[:-1, :-1] - mean.outer(mean)


class _Pooled(torch.autograd.Function):
    """`leaky_relu(max_pool(conv(images)))`."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, slope: float) -> Tensor:
        (count, _, height, width), room = images.shape, _room(images)
        terms = torch.column_stack([weight.permute(0, 2, 3, 1).flatten(1), bias])
        panels = terms.unflatten(0, (-1, PANEL)).mT.contiguous().numpy()
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        out = torch.empty(count, len(weight), height // 2, width // 2, dtype=dtype, memory_format=torch.channels_last)
        winners, unpooled = torch.empty_like(out, dtype=torch.bfloat16), np.empty((*room.shape[:2], width, PANEL), "f4")
        ctx.slope = float(slope)
        arrays = first_conv.bordered(images), panels, ctx.slope, as_array(out), as_array(winners), room, unpooled
        _kernels().forward(len(room), *arrays)
        ctx.save_for_backward(images, weight, bias, out, winners)
        return out

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, bias, out, winners = ctx.saved_tensors
        upstream = upstreams[0].contiguous(memory_format=torch.channels_last)
        if torch.is_grad_enabled():  # For a gradient of this gradient, the operation is done again in plain torch.
            again = pooled_and_rectified([F.conv2d(images, weight, bias, padding=1)], ctx.slope, pool=True)
            return None, *gradients_with_graph(again, (weight, bias), upstream.to(again.dtype)), None
        kernels, room, (count, channels, _, width) = _kernels(), _room(images), out.shape
        of_each, of_row = torch.zeros(count, channels, kernels.STRIDE), np.empty((len(room), 2, width, channels), "f4")
        maps = map(as_array, (out, winners, upstream))
        kernels.add_gradient(len(room), first_conv.bordered(images), ctx.slope, *maps, of_each.numpy(), room, of_row)
        terms = of_each.sum(dim=0)
        to_weight = terms[:, : kernels.PATCH].unflatten(1, (3, 3, 3)).permute(0, 3, 1, 2)
        return None, to_weight, terms[:, kernels.PATCH], None
