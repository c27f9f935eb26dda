"""Random numbers as a pure function of (seed, stream, index).

There is no running state, so resuming is exact and no result depends on who drew it. NumPy's
`Generator` does not promise the same stream in its next version; this hash is ours to keep fixed.
"""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray


def _mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 output function."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def uniform(seed: int, stream: str, indices: ArrayLike, count: int) -> NDArray[np.float64]:
    """`count` draws in [0, 1) for each index: [*indices.shape, count]. More draws extend fewer."""
    key = _mix(_mix(np.array([seed], np.uint64)) ^ np.uint64(zlib.crc32(stream.encode())))
    rows = _mix(key ^ np.asarray(indices, np.uint64)[..., None])
    bits = _mix(rows + _mix(np.arange(count, dtype=np.uint64)))
    return (bits >> np.uint64(11)) * 2.0**-53


def derived_seed(seed: int, stream: str, index: int = 0) -> int:
    return int(uniform(seed, stream, index, 1)[0] * 2**53)


def permutation(seed: int, stream: str, index: int, count: int) -> NDArray[np.int64]:
    return np.argsort(uniform(seed, stream, index, count), kind="stable")


def distinct(draws: NDArray[np.float64], population: ArrayLike) -> NDArray[np.int64]:
    """Turns draws [..., k] into k different integers below `population` [...], uniformly, in random order."""
    picks = np.empty(draws.shape, np.int64)
    for j in range(draws.shape[-1]):
        rank = (draws[..., j] * (np.asarray(population) - j)).astype(np.int64)
        free_below = np.sort(picks[..., :j], axis=-1) - np.arange(j)
        picks[..., j] = rank + (free_below <= rank[..., None]).sum(axis=-1)
    return picks
