"""The nearest-descriptor kernels for CPUs, in Numba.

A tile of products lives in vector registers, one query descriptor a lane, and goes from there into each
lane's running top-k. Numba's own vectoriser does not keep a tile in registers, so that one step is
written as LLVM vectors, which LLVM maps to AVX-512, AVX2 or NEON. It stays in this file because Numba's
cache notices a change only in the file of the function that it compiled.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

# Six rows of these vectors fill most of the registers: 24 of 32 with AVX-512, and 12 of 16 with AVX2.
VECTOR = 16
LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 16
TILE_ROWS = 6


@intrinsic
def _offer_tile(_: Any, panel: Any, support: Any, first: Any, end: Any, best: Any, best_rows: Any) -> Any:
    """Multiplies up to TILE_ROWS rows of `support`, from `first` and before `end`, with panel [channels, LANES].

    Merges the products into best [k, LANES], largest first, and their row numbers into `best_rows`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panel, support, best, best_rows = (
            context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 1, 4, 5)
        )
        first, end = arguments[2:4]
        real, int32 = context.get_value_type(signature.args[0].dtype), ir.IntType(32)
        channels, k = (builder.extract_value(array.shape, 0) for array in (panel, best))
        columns, fused = range(0, LANES, VECTOR), ("contract",)

        def splat(scalar: Any) -> Any:
            vector = builder.insert_element(ir.VectorType(scalar.type, VECTOR)(None), scalar, int32(0))
            return builder.shuffle_vector(vector, vector, ir.VectorType(int32, VECTOR)(None))

        def vector_at(array: Any, kind: Any, row: Any, column: int) -> Any:
            place = builder.gep(array.data, [builder.add(builder.mul(row, row.type(LANES)), row.type(column))])
            return builder.bitcast(place, ir.VectorType(kind, VECTOR).as_pointer())

        rows = [builder.add(first, first.type(n)) for n in range(TILE_ROWS)]
        exists = [builder.icmp_signed("<", row, end) for row in rows]
        starts = [builder.mul(builder.select(ok, row, first), channels) for ok, row in zip(exists, rows, strict=True)]
        # A row past the end starts at minus infinity, and so is never chosen.
        tile = [
            [cgutils.alloca_once_value(builder, splat(builder.select(ok, real(0), real(-np.inf)))) for _ in columns]
            for ok in exists
        ]
        with cgutils.for_range(builder, channels) as channel:
            queries = [builder.load(vector_at(panel, real, channel.index, column), align=4) for column in columns]
            for start, sums in zip(starts, tile, strict=True):
                value = splat(builder.load(builder.gep(support.data, [builder.add(start, channel.index)])))
                for query, total in zip(queries, sums, strict=True):
                    product = builder.fmul(query, value, flags=fused)
                    builder.store(builder.fadd(builder.load(total), product, flags=fused), total)

        for n, column in enumerate(columns):
            offers = [
                (sums[n], cgutils.alloca_once_value(builder, splat(builder.trunc(row, int32))))
                for sums, row in zip(tile, rows, strict=True)
            ]
            # Each slot keeps the largest that it is offered, and passes the others on to the next.
            with cgutils.for_range(builder, k) as slot:
                places = vector_at(best, real, slot.index, column), vector_at(best_rows, int32, slot.index, column)
                held = [builder.load(place, align=4) for place in places]
                for offer in offers:
                    offered = [builder.load(place) for place in offer]
                    wins = builder.fcmp_ordered(">", offered[0], held[0])
                    for place, new, old in zip(offer, offered, held, strict=True):
                        builder.store(builder.select(wins, old, new), place)
                    held = [builder.select(wins, new, old) for new, old in zip(offered, held, strict=True)]
                for value, place in zip(held, places, strict=True):
                    builder.store(value, place, align=4)

    return numba.void(panel, support, numba.intp, numba.intp, best, best_rows), generate


@numba.njit(cache=True)
def _aligned(rows: int, dtype: Any) -> Any:
    """Zeros [rows, LANES] that start at a cache line, so that no vector straddles two."""
    spare = np.zeros(rows * LANES + 16, dtype)
    start = (-np.int64(spare.ctypes.data) % 64) // spare.itemsize
    return spare[start : start + rows * LANES].reshape(rows, LANES)


@numba.njit(nogil=True, cache=True)
def _search(
    query: Any,
    rows: Any,
    counts: Any,
    support: Any,
    bounds: Any,
    k: int,
    sums: Any,
    chosen: Any,
    thread: int,
    threads: int,
) -> None:
    channels = query.shape[2]
    panel, best, best_rows = _aligned(channels, query.dtype), _aligned(k, query.dtype), _aligned(k, np.int32)
    turn = -1
    for episode in range(len(query)):
        descriptors = support[episode]
        for start in range(0, counts[episode], LANES):
            turn += 1
            if turn % threads != thread:
                continue
            lanes = rows[episode, start : min(start + LANES, counts[episode])]
            for block in range(0, channels, VECTOR):  # In blocks, or each store of a wide panel would miss the cache.
                target = panel[block : block + VECTOR]
                for lane, row in enumerate(lanes):
                    source = query[episode, row, block : block + VECTOR]
                    for channel in range(len(source)):
                        target[channel, lane] = source[channel]
            for way in range(bounds.shape[1] - 1):
                first, end = bounds[episode, way], bounds[episode, way + 1]
                best.fill(-np.inf)
                best_rows.fill(0)
                for tile in range(first, end, TILE_ROWS):
                    _offer_tile(panel, descriptors, tile, end, best, best_rows)  # type: ignore[call-arg]
                for lane, row in enumerate(lanes):
                    for slot in range(k):
                        sums[episode, row, way] += best[slot, lane]
                    for slot in range(chosen.shape[3]):
                        chosen[episode, row, way, slot] = best_rows[slot, lane]


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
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


def search(*arguments: Tensor | int) -> None:
    threads = torch.get_num_threads()
    work: Any = functools.partial(_search, *_arrays(*arguments))
    # Plain threads: Numba's own pool would be a second one beside torch's, with a size of its own.
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work, thread, threads) for thread in range(1, threads)]
        work(0, threads)
    for other in others:
        other.result()


def add_gradients(*arguments: Tensor) -> None:
    """On one thread, so that the sums have one order. It is a small part of the forward pass's time."""
    _add_gradients(*_arrays(*arguments))
