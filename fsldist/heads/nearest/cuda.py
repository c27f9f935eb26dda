"""The nearest-descriptor kernels for CUDA, in Triton: the product, the mask and a running top-k in one pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

QUERIES = SUPPORTS = CHANNELS = 64


def _search_channels(width: int) -> int:
    """The loop over a wide descriptor keeps three rounds of its blocks in shared memory. Consumer cards have 99 kB."""
    return CHANNELS if width <= CHANNELS else CHANNELS // 2


@triton.jit
def _load_rows(starts: tl.tensor, valid: tl.tensor, channel: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(starts[:, None] + channel[None, :], valid[:, None] & (channel[None, :] < WIDTH), other=0.0)


@triton.jit
def search_kernel(
    query: tl.tensor, rows: tl.tensor, counts: tl.tensor, support: tl.tensor, bounds: tl.tensor,
    sums: tl.tensor, chosen: tl.tensor,
    query_rows: tl.tensor, support_rows: tl.tensor, ways: tl.tensor,
    WIDTH: tl.constexpr, K: tl.constexpr, SLOTS: tl.constexpr, REMEMBER: tl.constexpr,
    QUERIES: tl.constexpr, SUPPORTS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """One program takes a block of an episode's kept query rows through all of one class."""
    blocks = tl.cdiv(query_rows, QUERIES)
    episode, way = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(1)
    start, count = tl.program_id(0) % blocks * QUERIES, tl.load(counts + episode)
    if start >= count:
        return
    place = start + tl.arange(0, QUERIES)
    is_kept = place < count
    row = episode * query_rows + tl.load(rows + episode * query_rows + place, is_kept, other=0)
    channel, slot, column = tl.arange(0, CHANNELS), tl.arange(0, SLOTS), tl.arange(0, SUPPORTS)
    first_channels = _load_rows(query + row * WIDTH, is_kept, channel, WIDTH)

    # Slots past K pad to a power of two. They hold infinity, so they are never the worst and never replaced.
    best = tl.where(slot[None, :] < K, -float("inf"), float("inf")) + tl.zeros((QUERIES, SLOTS), tl.float32)
    best_rows = tl.zeros((QUERIES, SLOTS), tl.int32)
    first = tl.load(bounds + episode * (ways + 1) + way).to(tl.int32)
    end = tl.load(bounds + episode * (ways + 1) + way + 1).to(tl.int32)
    for tile in range(first, end, SUPPORTS):
        in_class = tile + column < end
        others = support + (episode * support_rows + tile + column) * WIDTH
        # Three TF32 products give fp32's accuracy on the tensor cores.
        products = tl.dot(
            first_channels, tl.trans(_load_rows(others, in_class, channel, WIDTH)), input_precision="tf32x3"
        )
        for offset in range(CHANNELS, WIDTH, CHANNELS):
            left = _load_rows(query + row * WIDTH, is_kept, offset + channel, WIDTH)
            right = _load_rows(others, in_class, offset + channel, WIDTH)
            products = tl.dot(left, tl.trans(right), products, input_precision="tf32x3")
        products = tl.where(in_class[None, :], products, -float("inf"))
        for _ in range(K):
            top, top_column = tl.max(products, axis=1, return_indices=True)
            worst, worst_slot = tl.min(best, axis=1, return_indices=True)
            replaced = (slot[None, :] == worst_slot[:, None]) & (top > worst)[:, None]
            best = tl.where(replaced, top[:, None], best)
            best_rows = tl.where(replaced, (tile + top_column)[:, None], best_rows)
            products = tl.where(column[None, :] == top_column[:, None], -float("inf"), products)

    pair = row * ways + way
    tl.store(sums + pair, tl.sum(tl.where(slot[None, :] < K, best, 0.0), axis=1), is_kept)
    if REMEMBER:
        tl.store(chosen + pair[:, None] * K + slot[None, :], best_rows, is_kept[:, None] & (slot[None, :] < K))


@triton.jit
def gradient_kernel(
    upstream: tl.tensor, query: tl.tensor, kept: tl.tensor, support: tl.tensor, chosen: tl.tensor,
    to_query: tl.tensor, to_support: tl.tensor,
    all_rows: tl.tensor, query_rows: tl.tensor, support_rows: tl.tensor, ways: tl.tensor,
    WIDTH: tl.constexpr, K: tl.constexpr, QUERIES: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """One program takes a block of query rows and channels through their chosen pairs."""
    row = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    is_kept = tl.load(kept + row, row < all_rows, other=0) != 0
    mask = is_kept[:, None] & (channel[None, :] < WIDTH)
    descriptor = _load_rows(query + row * WIDTH, is_kept, channel, WIDTH)
    gradient = tl.zeros((QUERIES, CHANNELS), tl.float32)
    for way in range(ways):
        weight = tl.load(upstream + row * ways + way, is_kept, other=0.0)[:, None]
        for slot in range(K):
            other = row // query_rows * support_rows + tl.load(chosen + (row * ways + way) * K + slot, is_kept, other=0)
            gradient += weight * _load_rows(support + other * WIDTH, is_kept, channel, WIDTH)
            tl.atomic_add(
                to_support + other[:, None] * WIDTH + channel[None, :], weight * descriptor, mask, sem="relaxed"
            )
    tl.store(to_query + row[:, None] * WIDTH + channel[None, :], gradient, mask)


def search(
    query: Tensor, rows: Tensor, counts: Tensor, support: Tensor, bounds: Tensor, k: int, sums: Tensor, chosen: Tensor
) -> None:
    episodes, query_rows, ways = sums.shape
    grid = (episodes * triton.cdiv(query_rows, QUERIES), ways)
    with torch.cuda.device_of(query):
        search_kernel[grid](
            query, rows, counts, support, bounds, sums, chosen if chosen.numel() else rows,
            query_rows, support.shape[1], ways,
            WIDTH=query.shape[2], K=k, SLOTS=max(2, triton.next_power_of_2(k)), REMEMBER=chosen.numel() > 0,
            QUERIES=QUERIES, SUPPORTS=SUPPORTS, CHANNELS=_search_channels(query.shape[2]),
        )  # fmt: skip


def add_gradients(
    upstream: Tensor, query: Tensor, kept: Tensor, support: Tensor, chosen: Tensor, to_query: Tensor, to_support: Tensor
) -> None:
    episodes, query_rows, ways, k = chosen.shape
    queries, width = QUERIES // 2, query.shape[2]
    with torch.cuda.device_of(query):
        gradient_kernel[triton.cdiv(episodes * query_rows, queries), triton.cdiv(width, CHANNELS)](
            upstream, query, kept.view(torch.uint8), support, chosen, to_query, to_support,
            episodes * query_rows, query_rows, support.shape[1], ways,
            WIDTH=width, K=k, QUERIES=queries, CHANNELS=CHANNELS,
        )  # fmt: skip
