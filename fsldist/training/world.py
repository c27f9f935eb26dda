"""A worker's place among the workers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    distributed: bool = False
    """Whether to train through DDP, in the default process group."""

    def of_any_rank[Value](self, value: Value) -> Value:
        """The first rank's value that is true, or else a false one. Every rank must ask, and gets the same answer."""
        if not self.distributed:
            return value
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return next(filter(None, values), value)

    def copy_from_first_rank(self, tensors: Iterable[Tensor]) -> None:
        if self.distributed:
            for tensor in tensors:
                shared = tensor.contiguous()
                dist.broadcast(shared, 0)
                tensor.copy_(shared)
