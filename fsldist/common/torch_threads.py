"""Runs kernels on torch's own threads. Those of a second pool would compete with them while they spin for work."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


@functools.cache
def _parallel_for() -> Any:
    """From torch's stable C interface."""
    function = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    function.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, _Callback, ctypes.c_void_p]
    return function


def across_threads[Result](work: Callable[[slice], Result], count: int) -> list[Result]:
    """Gives each thread an equal slice of `range(count)`. Their results are in order. `work` should free the GIL."""
    shares = min(torch.get_num_threads(), count)
    if shares <= 1:
        return [work(slice(0, count))]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def run(first: int, end: int, _: object) -> None:
        try:
            for share in range(first, end):
                results[share] = work(slice(count * share // shares, count * (share + 1) // shares))
        except BaseException as error:  # ctypes would print it and go on.
            errors.append(error)

    _parallel_for()(0, shares, 1, _Callback(run), None)
    if len(results) < shares:  # Only a signal can strike before the `try`.
        raise errors[0] if errors else KeyboardInterrupt
    return [results[share] for share in range(shares)]
