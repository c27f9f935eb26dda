"""The nearest-descriptor kernels for CPUs, in Numba.

Candidates are found with 16-bit integers, which multiply twice as fast as floats, and rank cosines to about 2e-5. One
more than k is kept. Their products are then taken again exactly, and the k largest of those count.

A tile of products lives in vector registers, one query descriptor a lane, and goes from there into each lane's running
candidates. Numba's own vectoriser does not keep a tile in registers, so that one step is written as LLVM vectors,
which LLVM maps to AVX-512, AVX2 or NEON.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from fsldist.models.kernels import threads_for
from fsldist.models.kernels.threads import Share, slice_of, threaded
from fsldist.models.kernels.vectors import compiler

# Six rows of these vectors fill most of the registers: 24 of 32 with AVX-512, and 12 of 16 with AVX2.
VECTOR, LANES = (16, 64) if binding.get_host_cpu_features().get("avx512f") else (8, 16)
TILE_ROWS = 6
LENGTH = 32_000
"""Of a descriptor in integers. A product of two then fits 31 bits."""
STRETCH = 1 << 12
"""The support rows that are searched at once. A candidate holds its row in place of its product's lowest bits."""
LEAST = -(1 << 31)

_compiled = compiler(nogil=True, fastmath={"contract", "reassoc"})


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Each lane holds two 16-bit integers, and gets the sum of their products. LLVM makes one instruction of this."""
    halves, words = (ir.VectorType(ir.IntType(bits), 2 * VECTOR) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(side, halves), words) for side in (left, right)))
    even, odd = (left.type(list(range(first, 2 * VECTOR, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, lanes) for lanes in (even, odd)))


@intrinsic
def _offer_tile(_: Any, panel: Any, support: Any, first: Any, best: Any) -> Any:
    """Multiplies up to TILE_ROWS rows of `support`, from `first` on, with panel [pairs of channels, LANES].

    Merges the candidates into best [slots, LANES], largest first.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panel, support, best = (
            context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 1, 3)
        )
        first, int32 = arguments[2], ir.IntType(32)
        words, columns = ir.VectorType(int32, VECTOR), range(0, LANES, VECTOR)
        pairs, end, slots = (builder.extract_value(array.shape, 0) for array in (panel, support, best))

        def splat(scalar: Any) -> Any:
            return builder.shuffle_vector(
                builder.insert_element(words(None), scalar, int32(0)), words(None), words(None)
            )

        def vector_at(array: Any, row: Any, column: int) -> Any:
            place = builder.gep(array.data, [builder.add(builder.mul(row, row.type(LANES)), row.type(column))])
            return builder.bitcast(place, words.as_pointer())

        rows = [builder.add(first, first.type(n)) for n in range(TILE_ROWS)]
        exists = [builder.icmp_signed("<", row, end) for row in rows]
        starts = [builder.mul(builder.select(ok, row, first), pairs) for ok, row in zip(exists, rows, strict=True)]
        tile = [[cgutils.alloca_once_value(builder, words(0)) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, pairs) as pair:
            queries = [builder.load(vector_at(panel, pair.index, column), align=4) for column in columns]
            for start, sums in zip(starts, tile, strict=True):
                value = splat(builder.load(builder.gep(support.data, [builder.add(start, pair.index)])))
                for query, total in zip(queries, sums, strict=True):
                    builder.store(builder.add(builder.load(total), _pair_products(builder, query, value)), total)

        for row, ok, sums in zip(rows, exists, tile, strict=True):
            high_bits = splat(builder.select(ok, int32(-STRETCH), int32(0)))
            low_bits = splat(builder.select(ok, builder.trunc(row, int32), int32(LEAST)))
            for total in sums:
                builder.store(builder.or_(builder.and_(builder.load(total), high_bits), low_bits), total)
        # Each slot keeps the largest that it is offered, and passes the others on to the next.
        with cgutils.for_range(builder, slots) as slot:
            for n, column in enumerate(columns):
                held = builder.load(place := vector_at(best, slot.index, column), align=4)
                for sums in tile:
                    offered = builder.load(sums[n])
                    wins = builder.icmp_signed(">", offered, held)
                    builder.store(builder.select(wins, held, offered), sums[n])
                    held = builder.select(wins, offered, held)
                builder.store(held, place, align=4)

    return numba.void(panel, support, numba.intp, best), generate


@_compiled
def _aligned(rows: int) -> Any:
    """Zeros [rows, LANES] that start at a cache line, so that no vector straddles two."""
    spare = np.zeros(rows * LANES + 16, np.int32)
    start = (-np.int64(spare.ctypes.data) % 64) // spare.itemsize
    return spare[start : start + rows * LANES].reshape(rows, LANES)


@_compiled
def _dot(left: Any, left_row: int, right: Any, right_row: int) -> Any:
    total = left.dtype.type(0)
    for channel in range(left.shape[1]):
        total += left[left_row, channel] * right[right_row, channel]
    return total


@_compiled
def _round(descriptors: Any, row: int, length: float, integers: Any, to_row: int) -> None:
    scale = descriptors.dtype.type(LENGTH / length if length > 0 else 0)
    for channel in range(descriptors.shape[1]):
        integers[to_row, channel] = np.int32(np.rint(descriptors[row, channel] * scale))


@threaded
@_compiled
def _round_support(share: Share, support: Any, integers: Any) -> None:
    for episode in range(*slice_of(share, len(support))):
        longest, descriptors, rounded = 0.0, support[episode], integers[episode]
        for row in range(len(descriptors)):
            longest = max(longest, _dot(descriptors, row, descriptors, row))
        for row in range(len(descriptors)):
            _round(descriptors, row, np.sqrt(longest), rounded, row)


@_compiled
def _search_panel(
    query: Any, lanes: Any, panel: Any, support: Any, pairs: Any, bounds: Any, k: int, sums: Any, chosen: Any
) -> None:
    """Of one episode's query rows `lanes`, which `panel` holds. `pairs` is the support in integers."""
    candidates, best, best_rows = _aligned(k + 1), np.empty((LANES, k), query.dtype), np.zeros((LANES, k), np.int32)
    for way in range(len(bounds) - 1):
        best.fill(-np.inf)
        for first in range(bounds[way], bounds[way + 1], STRETCH):
            stretch = pairs[first : min(first + STRETCH, bounds[way + 1])]
            candidates.fill(LEAST)
            for tile in range(0, len(stretch), TILE_ROWS):
                _offer_tile(panel, stretch, tile, candidates)  # type: ignore[call-arg]
            for lane, row in enumerate(lanes):
                for candidate in range(min(k + 1, len(stretch))):
                    other = first + candidates[candidate, lane] % STRETCH
                    product = _dot(query, row, support, other)
                    for slot in range(k):
                        if product > best[lane, slot]:
                            product, best[lane, slot] = best[lane, slot], product
                            other, best_rows[lane, slot] = best_rows[lane, slot], other
        for lane, row in enumerate(lanes):
            for slot in range(k):
                sums[row, way] += best[lane, slot]
            for slot in range(chosen.shape[2]):
                chosen[row, way, slot] = best_rows[lane, slot]


@threaded
@_compiled
def _search(
    share: Share, query: Any, rows: Any, counts: Any, support: Any, bounds: Any, k: int, sums: Any, chosen: Any,
    pairs: Any, panels: Any,
) -> None:  # fmt: skip
    """panels [count, 2]: each one's episode, and its first place among that episode's kept rows."""
    panel, integers = _aligned(pairs.shape[2]), np.zeros((LANES, 2 * pairs.shape[2]), np.int16)
    by_lane = integers.view(np.int32)
    first, end = slice_of(share, len(panels))
    for episode, start in panels[first:end]:
        queries, lanes = query[episode], rows[episode, start : min(start + LANES, counts[episode])]
        for lane, row in enumerate(lanes):
            _round(queries, row, np.sqrt(_dot(queries, row, queries, row)), integers, lane)
        for pair in range(len(panel)):
            for lane in range(LANES):
                panel[pair, lane] = by_lane[lane, pair]
        _search_panel(
            queries, lanes, panel, support[episode], pairs[episode], bounds[episode], k, sums[episode], chosen[episode]
        )


@_compiled
def _add_gradients(
    upstream: Any, query: Any, kept: Any, support: Any, chosen: Any, to_query: Any, to_support: Any
) -> None:
    episodes, rows, ways, k = chosen.shape
    for episode, row in np.ndindex(episodes, rows):
        if kept[episode, row]:
            descriptor, gradient = query[episode, row], to_query[episode, row]
            for way, slot in np.ndindex(ways, k):
                weight, other = upstream[episode, row, way], chosen[episode, row, way, slot]
                neighbour, neighbour_gradient = support[episode, other], to_support[episode, other]
                for channel in range(len(descriptor)):
                    gradient[channel] += weight * neighbour[channel]
                for channel in range(len(descriptor)):
                    neighbour_gradient[channel] += weight * descriptor[channel]


def _arrays(*arguments: Tensor | int) -> list[Any]:
    return [argument.detach().numpy() if isinstance(argument, Tensor) else argument for argument in arguments]


def search(
    query: Tensor, rows: Tensor, counts: Tensor, support: Tensor, bounds: Tensor, k: int, sums: Tensor, chosen: Tensor
) -> None:
    episodes, support_rows, channels = support.shape
    integers = np.zeros((episodes, support_rows, channels + channels % 2), np.int16)
    _round_support(threads_for(episodes), support.detach().numpy(), integers)
    panels = np.ascontiguousarray(
        np.argwhere(np.arange(0, rows.shape[1], LANES) < counts.numpy()[:, None]) * (1, LANES)
    )
    arrays = _arrays(query, rows, counts, support, bounds, k, sums, chosen)
    _search(threads_for(len(panels)), *arrays, integers.view(np.int32), panels)


def add_gradients(*arguments: Tensor) -> None:
    """On one thread, so that the sums have one order. It is a small part of the forward pass's time."""
    _add_gradients(*_arrays(*arguments))
