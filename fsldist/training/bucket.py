"""All that the workers exchange in a step, as one flat tensor that DDP averages.

DDP around the networks would launch its collectives from within their backward pass, which a CUDA graph could then
not replay without capturing them. So the pass writes into DDP's bucket itself, and DDP is given a stand-in module
whose one gradient is that bucket.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fsldist.training.world import World

ALIGNMENT = 16
"""In elements. Fused kernels are slower on a tensor that starts anywhere else."""


class _KeepGradient(torch.autograd.Function):
    """Its backward pass sets off DDP's hook, and adds nothing to the gradient that is there."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        return weight.new_empty(())

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        return None


class _StandIn(nn.Module):
    def __init__(self, gradient: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty_like(gradient))
        self.weight.grad = gradient

    def forward(self) -> Tensor:
        return _KeepGradient.apply(self.weight)


class Averager:
    def __init__(self, length: int, device: torch.device) -> None:
        stand_in = _StandIn(torch.zeros(length, device=device))
        self.ddp = nn.parallel.DistributedDataParallel(stand_in, gradient_as_bucket_view=True, init_sync=False)
        for _ in range(2):  # DDP moves its bucket once, after the first pass.
            self.average()
        assert stand_in.weight.grad is not None
        self.values = stand_in.weight.grad

    def average(self) -> None:
        output = self.ddp()
        output.backward(output.detach())


class Bucket:
    def __init__(self, templates: Sequence[Tensor], world: World) -> None:
        """`parts` has a view for each template, of its shape and memory layout."""
        lengths = [-(-template.numel() // ALIGNMENT) * ALIGNMENT for template in templates]
        *starts, length = itertools.accumulate(lengths, initial=0)
        self.averager = Averager(length, world.device) if world.distributed else None
        self.values = self.averager.values if self.averager else torch.zeros(length, device=world.device)
        self.parts = [
            self.values[start:].as_strided(template.shape, template.stride())
            for template, start in zip(templates, starts, strict=True)
        ]

    def average(self) -> None:
        """Over the workers, in place. The host does not wait for a GPU."""
        if self.averager:
            self.averager.average()
