"""The nearest-descriptor search in operations that ONNX has. It holds every product at once."""

import torch
from torch import Tensor

from fsldist.heads.nearest.operation import Bank


def padded(bank: Bank) -> tuple[Tensor, Tensor]:
    """Of one episode: descriptors [ways, most, channels], and [ways, most] that is minus infinity on padding."""
    starts, ends = bank.bounds[0, :-1, None], bank.bounds[0, 1:, None]
    rows = starts + torch.arange(int((ends - starts).max()), device=starts.device)
    return bank.descriptors[0, rows.minimum(ends - 1)], torch.where(rows < ends, 0, -torch.inf)


def padded_sums(query: Tensor, kept: Tensor, descriptors: Tensor, padding: Tensor, k: int) -> Tensor:
    """As `nearest_sums`."""
    products = (query @ descriptors.flatten(0, 1).T).unflatten(2, padding.shape) + padding
    return products.topk(k, dim=3).values.sum(dim=3) * kept[..., None]
