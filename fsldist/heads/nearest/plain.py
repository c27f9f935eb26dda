"""The nearest-descriptor kernels in plain torch, for a GPU on which Triton does not work. They never wait for it."""

import torch
from torch import Tensor

TILE_ELEMENTS = 1 << 24


def search(
    query: Tensor, rows: Tensor, counts: Tensor, support: Tensor, bounds: Tensor, k: int, sums: Tensor, chosen: Tensor
) -> None:
    episodes, query_rows, ways = sums.shape
    columns = torch.arange(support.shape[1], device=query.device)
    # Dropped descriptors fall into one more class, after the last.
    classes = torch.searchsorted(bounds[:, 1:].contiguous(), columns.repeat(episodes, 1), right=True)
    is_among_kept = torch.arange(query_rows, device=query.device) < counts[:, None]
    kept = torch.zeros_like(is_among_kept).scatter_(1, rows, is_among_kept)
    size = max(1, TILE_ELEMENTS // (episodes * len(columns)))
    for start in range(0, query_rows, size):
        tile = slice(start, start + size)
        products = query[:, tile] @ support.mT
        class_of = classes[:, None].expand_as(products)
        for slot in range(k):  # Each round takes out the largest product of every class.
            largest = products.new_full((*products.shape[:2], ways + 1), -torch.inf)
            largest.scatter_reduce_(2, class_of, products, "amax")
            tied = torch.where(products == largest.gather(2, class_of), columns, 0)
            nearest = torch.zeros_like(largest, dtype=torch.int64).scatter_reduce_(2, class_of, tied, "amax")[
                ..., :ways
            ]
            sums[:, tile] += torch.where(kept[:, tile, None], largest[..., :ways], 0)
            if chosen.numel():
                chosen[:, tile, :, slot] = nearest
            products.scatter_(2, nearest, -torch.inf)


def add_gradients(
    upstream: Tensor, query: Tensor, kept: Tensor, support: Tensor, chosen: Tensor, to_query: Tensor, to_support: Tensor
) -> None:
    _, _, ways, k = chosen.shape
    for way in range(ways):
        weight = (upstream[:, :, way] * kept)[..., None]
        for slot in range(k):
            others = chosen[:, :, way, slot, None].long().expand_as(query)
            to_query += weight * support.gather(1, others)
            to_support.scatter_add_(1, others, weight * query)
