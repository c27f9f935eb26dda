"""The convolution of our own backbones. In fp32 on the CPU it takes our kernels where they pay."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from fsldist.models import first_conv, winograd
from fsldist.models.kernels import can_take


class _OnKernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        if first_conv.suits(maps, len(weight)):
            return first_conv.convolved(maps, weight)
        return winograd.convolved(maps, winograd.transformed_weight(weight, winograd.best_side(maps)), len(weight))

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, Tensor]:
        (maps, weight), upstream = ctx.saved_tensors, upstreams[0].contiguous(memory_format=torch.channels_last)
        if torch.is_grad_enabled():  # A gradient of this gradient is wanted.
            to_maps = conv2d_input(maps.shape, weight, upstream, padding=1) if maps.requires_grad else None
            return to_maps, conv2d_weight(maps, weight.shape, upstream, padding=1)
        if first_conv.suits(maps, len(weight)):
            return None, first_conv.weight_gradient(maps, upstream)
        return winograd.gradients(maps, weight, upstream)


class Conv(nn.Conv2d):
    """It keeps the size of its maps."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.frozen: dict[int, Tensor] | None = None

    def freeze(self) -> None:
        """A promise that its weights will not change, so that it can keep them transformed."""
        self.frozen = {}

    def forward(self, maps: Tensor) -> Tensor:
        is_fp32 = maps.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self.kernel_size == (3, 3) and can_take(maps) and is_fp32:
            by_winograd = winograd.suits(maps, self.out_channels)
            # For any number of images, so that none's features depend on how many come with it.
            if by_winograd and self.frozen is not None and not maps.requires_grad:
                if (side := winograd.best_side(maps)) not in self.frozen:
                    self.frozen[side] = winograd.transformed_weight(self.weight, side)
                return winograd.convolved(maps, self.frozen[side], self.out_channels, self.bias)
            if (by_winograd and winograd.pays_for_its_weights(maps)) or first_conv.suits(maps, self.out_channels):
                out = _OnKernels.apply(maps, self.weight)
                return out if self.bias is None else out.add_(self.bias[:, None, None])
        return super().forward(maps)
