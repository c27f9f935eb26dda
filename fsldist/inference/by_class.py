"""Work on photos by their labels, in time and memory that do not grow with the number of classes."""

import torch
from torch import Tensor


def class_sums(vectors: Tensor, labels: Tensor) -> Tensor:
    """[classes, channels]. The labels are in ascending order."""
    return torch.segment_reduce(vectors, "sum", lengths=labels.bincount())


def even_sample(labels: Tensor, most: int) -> Tensor:
    """The rows of at most so many photos: each class's first, then each one's second, and so on."""
    counts = labels.bincount()
    places = torch.arange(len(labels), device=labels.device) - (counts.cumsum(0) - counts)[labels]
    return places.argsort(stable=True)[:most].sort().values
