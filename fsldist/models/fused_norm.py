"""What follows the convolutions of a block on the CPU, as one operation, which spares passes over the maps."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from fsldist.models.kernels import as_array, can_take, fits_vectors, threads_for

Floats = NDArray[np.float32]


def _suits(maps: Tensor, pool: bool) -> bool:
    return (
        maps.dtype in (torch.bfloat16, torch.float32)
        and can_take(maps)
        and fits_vectors(maps.shape[1])
        and min(maps.shape[2:]) >= (2 if pool else 1)
        and maps.numel() > 0
    )


def can_fuse(maps: Tensor, norm: nn.BatchNorm2d, pool: bool) -> bool:
    return _suits(maps, pool) and is_training_as_built(norm) and maps.numel() > maps.shape[1]


def is_training_as_built(norm: nn.Module) -> bool:
    """A user's method may have replaced the layer, or changed how it keeps its statistics."""
    is_usual = type(norm) is nn.BatchNorm2d and norm.track_running_stats and norm.momentum is not None and norm.affine
    return is_usual and norm.training and norm.weight.dtype == torch.float32


@torch.no_grad()
def update_running_statistics(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, count: int) -> None:
    """With those of a batch that has `count` values in each channel."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    norm.running_mean.lerp_(mean.float(), norm.momentum)
    norm.running_var.lerp_((variance * count / (count - 1)).float(), norm.momentum)


def fused(branches: Sequence[Tensor], norms: Sequence[nn.BatchNorm2d], slope: float, pool: bool) -> Tensor:
    """`leaky_relu(max_pool(Σ norm(branch)))`, for one branch or two."""
    branches = [maps.contiguous(memory_format=torch.channels_last) for maps in branches]
    return _Fused.apply(norms, slope, pool, *branches, *(n.weight for n in norms), *(n.bias for n in norms))


def pooled_and_rectified(branches: Sequence[Tensor], slope: float, pool: bool) -> Tensor:
    """Of their sum, which may overwrite the first."""
    if pool and all(not maps.requires_grad and _suits(maps, pool) for maps in branches):
        channels = branches[0].shape[1]
        unchanged = np.vstack([np.ones((len(branches), channels)), np.zeros(channels)], dtype=np.float32)
        return _forward(branches, unchanged, slope, pool)
    total = functools.reduce(Tensor.add_, branches)
    # The activation is monotonic, so after the pool it does the same at a quarter of the work.
    return F.leaky_relu_(F.max_pool2d(total, 2) if pool else total, slope)


@functools.cache
def _kernels() -> Any:
    from fsldist.models.kernels import norm

    return norm


def _in_threes(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]]:
    """The branches, their gains and their biases."""
    count = len(inputs) // 3
    return inputs[:count], inputs[count : 2 * count], inputs[2 * count :]


def _arguments(branches: Sequence[Tensor], affine: Floats, slope: float, pool: bool) -> tuple[Any, ...]:
    """Those that all kernels of the whole operation begin with."""
    count, channels, _, width = branches[0].shape
    window = (0, channels, width * channels, (width + 1) * channels) if pool else (0,)
    return threads_for(count), tuple(map(as_array, branches)), window, affine, float(slope)


def _forward(branches: Sequence[Tensor], affine: Floats, slope: float, pool: bool) -> Tensor:
    count, channels, height, width = branches[0].shape
    shape = (count, channels, height // 2, width // 2) if pool else branches[0].shape
    out = torch.empty(shape, dtype=branches[0].dtype, memory_format=torch.channels_last)
    _kernels().forward(*_arguments(branches, affine, slope, pool), as_array(out))
    return out


def _mean_and_variance(maps: Tensor) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    count, channels, height, width = maps.shape
    sums = np.zeros((count, 2, channels), np.float32)
    _kernels().moments(threads_for(count), as_array(maps), sums)
    offsets, squares = sums.astype(np.float64).swapaxes(0, 1) / (height * width)
    means = maps.detach()[:, :, 0, 0].float().numpy() + offsets
    return means.mean(axis=0), (squares - offsets**2).mean(axis=0).clip(0) + means.var(axis=0)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norms: Sequence[nn.BatchNorm2d], slope: float, pool: bool, *inputs: Tensor) -> Tensor:
        branches, gains, biases = _in_threes(inputs)
        count = branches[0].numel() // branches[0].shape[1]
        with np.errstate(invalid="ignore", over="ignore"):  # The loop reports what is not finite.
            mean, variance = np.array([_mean_and_variance(maps) for maps in branches]).swapaxes(0, 1)
        for norm, its_mean, its_variance in zip(norms, mean, variance, strict=True):
            update_running_statistics(norm, torch.from_numpy(its_mean), torch.from_numpy(its_variance), count)

        ctx.slope, ctx.pool, ctx.eps, ctx.mean = slope, pool, norms[0].eps, mean
        ctx.over_deviation = (variance + ctx.eps) ** -0.5
        gain = np.stack([each.detach().numpy() for each in gains]) * ctx.over_deviation
        bias = (np.stack([each.detach().numpy() for each in biases]) - gain * mean).sum(axis=0)
        ctx.affine = np.vstack([gain, bias]).astype(np.float32)
        ctx.save_for_backward(*inputs)
        return _forward(branches, ctx.affine, slope, pool)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, None, None, *_differentiable_gradients(ctx, upstreams[0])
        branches = _in_threes(ctx.saved_tensors)[0]
        upstream = as_array(upstreams[0].contiguous(memory_format=torch.channels_last))
        count, channels, height, width = branches[0].shape
        arguments = *_arguments(branches, ctx.affine, ctx.slope, ctx.pool), upstream
        sums = np.zeros((count, 3, channels), np.float32)
        _kernels().gradient_sums(*arguments, sums)
        of_bias, *with_branches = sums.sum(axis=0, dtype=np.float64)
        of_gains = (np.array(with_branches[: len(branches)]) - ctx.mean * of_bias) * ctx.over_deviation

        gain, pixels = ctx.affine[:-1], count * height * width
        factor = -gain * of_gains * ctx.over_deviation / pixels
        drift = np.stack([factor, -gain * of_bias / pixels - factor * ctx.mean], axis=1).astype(np.float32, order="C")
        outs = list(map(torch.empty_like, branches))
        _kernels().backward(*arguments, drift, tuple(map(as_array, outs)))
        of_weights = (torch.from_numpy(each.astype(np.float32)) for each in (*of_gains, *[of_bias] * len(branches)))
        return None, None, None, *outs, *of_weights


def _differentiable_gradients(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    """For a gradient of a gradient, the operation is done again in plain torch."""
    inputs = ctx.saved_tensors
    normalised = [
        F.batch_norm(x, None, None, g, b, True, eps=ctx.eps) for x, g, b in zip(*_in_threes(inputs), strict=True)
    ]
    out = pooled_and_rectified(normalised, ctx.slope, ctx.pool)
    return gradients_with_graph(out, inputs, upstream)


def gradients_with_graph(out: Tensor, inputs: Sequence[Tensor], upstream: Tensor) -> list[Tensor | None]:
    """None for each input that needs none."""
    found = iter(torch.autograd.grad(out, [each for each in inputs if each.requires_grad], upstream, create_graph=True))
    return [next(found) if each.requires_grad else None for each in inputs]
