"""What follows the convolutions of a block in training, as one operation, which spares passes over the maps."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import has_torch_function

MOST_THREADS = 4
"""The kernels take one thread. With more than this, torch's own are faster."""


def can_fuse(maps: Tensor, norm: nn.BatchNorm2d, pool: bool) -> bool:
    return (
        maps.is_cpu
        and maps.dtype == torch.bfloat16
        and _is_training_as_built(norm)
        and not (torch.compiler.is_compiling() or has_torch_function((maps,)))
        and not torch._C._are_functorch_transforms_active()
        and min(maps.shape[2:]) >= (2 if pool else 1)
        and maps.numel() > maps.shape[1]
        and torch.get_num_threads() <= MOST_THREADS
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


def _is_training_as_built(norm: nn.Module) -> bool:
    """A user's method may have replaced the layer, or changed how it keeps its statistics."""
    is_usual = type(norm) is nn.BatchNorm2d and norm.track_running_stats and norm.momentum is not None and norm.affine
    return is_usual and norm.training and norm.weight.dtype == torch.float32


def fused(branches: Sequence[Tensor], norms: Sequence[nn.BatchNorm2d], slope: float, pool: bool) -> Tensor:
    """`leaky_relu(max_pool(Σ norm(branch)))`, for one branch or two."""
    branches = [maps.contiguous(memory_format=torch.channels_last) for maps in branches]
    return _Fused.apply(norms, slope, pool, *branches, *(n.weight for n in norms), *(n.bias for n in norms))


def pooled_and_rectified(maps: Tensor, slope: float, pool: bool) -> Tensor:
    """The activation is monotonic, so after the pool it does the same at a quarter of the work."""
    return F.leaky_relu_(F.max_pool2d(maps, 2) if pool else maps, slope)


@functools.cache
def _kernels() -> Any:
    from fsldist.models import fused_kernels  # Numba takes a third of a second to import.

    return fused_kernels


def _address(array: NDArray[np.float32]) -> int:
    return array.__array_interface__["data"][0]


def _in_threes(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]]:
    """The branches, their gains and their biases."""
    count = len(inputs) // 3
    return inputs[:count], inputs[count : 2 * count], inputs[2 * count :]


def _arguments(ctx: Any, branches: Sequence[Tensor]) -> tuple[Any, ...]:
    """Those that all kernels of the whole operation begin with."""
    images, channels, height, width = branches[0].shape
    window = (0, channels, width * channels, (width + 1) * channels) if ctx.pool else (0,)
    addresses, rows = tuple(maps.data_ptr() for maps in branches), images * (height // 2 if ctx.pool else height)
    return addresses, (images, height, width, channels), window, _address(ctx.affine), float(ctx.slope), rows


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, norms: Sequence[nn.BatchNorm2d], slope: float, pool: bool, *inputs: Tensor) -> Tensor:
        branches, gains, biases = _in_threes(inputs)
        images, channels, height, width = branches[0].shape
        count, sums = images * height * width, np.zeros((len(branches), images, 2, channels), np.float32)
        for maps, its_sums in zip(branches, sums, strict=True):
            _kernels().moments(maps.data_ptr(), (images, height, width, channels), _address(its_sums))
        mean, mean_square = sums.sum(axis=1, dtype=np.float64).swapaxes(0, 1) / count
        variance = (mean_square - mean**2).clip(0)
        for norm, its_mean, its_variance in zip(norms, mean, variance * count / (count - 1), strict=True):
            for running, now in ((norm.running_mean, its_mean), (norm.running_var, its_variance)):
                assert running is not None and norm.momentum is not None
                running.lerp_(torch.from_numpy(now.astype(np.float32)), norm.momentum)

        ctx.slope, ctx.pool, ctx.eps, ctx.mean = slope, pool, norms[0].eps, mean
        ctx.over_deviation = (variance + ctx.eps) ** -0.5
        gain = np.stack([each.detach().numpy() for each in gains]) * ctx.over_deviation
        bias = (np.stack([each.detach().numpy() for each in biases]) - gain * mean).sum(axis=0)
        ctx.affine = np.vstack([gain, bias]).astype(np.float32)
        ctx.save_for_backward(*inputs)
        shape = (images, channels, height // 2, width // 2) if pool else branches[0].shape
        out = torch.empty(shape, dtype=torch.bfloat16, memory_format=torch.channels_last)
        _kernels().forward(*_arguments(ctx, branches), out.data_ptr())
        return out

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, None, None, *_differentiable_gradients(ctx, upstreams[0])
        branches, upstream = (
            _in_threes(ctx.saved_tensors)[0],
            upstreams[0].contiguous(memory_format=torch.channels_last),
        )
        images, channels, height, width = branches[0].shape
        arguments, sums = (*_arguments(ctx, branches), upstream.data_ptr()), np.zeros((images, 3, channels), np.float32)
        _kernels().gradient_sums(*arguments, _address(sums))
        of_bias, *with_branches = sums.sum(axis=0, dtype=np.float64)
        of_gains = (np.array(with_branches[: len(branches)]) - ctx.mean * of_bias) * ctx.over_deviation

        gain, count = ctx.affine[:-1], images * height * width
        factor = -gain * of_gains * ctx.over_deviation / count
        drift = np.stack([factor, -gain * of_bias / count - factor * ctx.mean], axis=1).astype(np.float32, order="C")
        of_branches = list(map(torch.empty_like, branches))
        _kernels().backward(*arguments, _address(drift), tuple(each.data_ptr() for each in of_branches))
        of_weights = (torch.from_numpy(each.astype(np.float32)) for each in (*of_gains, *[of_bias] * len(branches)))
        return None, None, None, *of_branches, *of_weights


def _differentiable_gradients(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    """For a gradient of a gradient, the operation is done again in plain torch."""
    inputs = ctx.saved_tensors
    normalised = (
        F.batch_norm(x, None, None, g, b, True, eps=ctx.eps) for x, g, b in zip(*_in_threes(inputs), strict=True)
    )
    out = pooled_and_rectified(functools.reduce(torch.add, normalised), ctx.slope, ctx.pool)
    found = iter(torch.autograd.grad(out, [each for each in inputs if each.requires_grad], upstream, create_graph=True))
    return [next(found) if each.requires_grad else None for each in inputs]
