"""A worker's place among the workers."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    distributed: bool = False
    """Whether to train through DDP, in the default process group."""
