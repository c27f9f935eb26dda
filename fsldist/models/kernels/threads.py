"""Runs a Numba function on torch's own threads, with no Python between them.

The threads of a second pool would compete with torch's while those spin for work. And a thread that waits for the GIL
goes to sleep, from which a virtual machine is slow to wake it.
"""

import ctypes
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from llvmlite import ir
from numba.core import cgutils, types

from fsldist.models.kernels.vectors import compiler, intrinsic, part

Share = tuple[int, int]
"""A thread's number, and how many there are."""

_INT, _POINTER = ir.IntType(64), ir.IntType(8).as_pointer()
_CALLBACK = ir.FunctionType(ir.VoidType(), [_INT, _INT, _POINTER])
_PARALLEL_FOR = ir.FunctionType(ir.IntType(32), [_INT, _INT, _INT, _CALLBACK.as_pointer(), _POINTER])
_ADDRESS = ctypes.cast(ctypes.CDLL(torch._C.__file__).torch_parallel_for, ctypes.c_void_p).value
"""Of that function of torch's stable C interface."""
_WORK: Any = None


@part
def slice_of(share: Share, count: int) -> tuple[int, int]:
    """Where a thread's equal part of so many items starts and ends."""
    return count * share[0] // share[1], count * (share[0] + 1) // share[1]


@intrinsic
def _call_on_threads(typing: Any, address: Any, shares: Any, work: Any, arguments: Any) -> Any:
    share_type = types.UniTuple(types.int64, 2)
    signature = work.get_call_type(typing, (share_type, *arguments), {})

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        compiled = work.dispatcher.get_compile_result(signature)
        context.add_linking_libs([compiled.library])
        stored = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [values[1], values[3]]))

        callback = ir.Function(builder.module, _CALLBACK, builder.module.get_unique_name("on_a_thread"))
        callback.linkage = "internal"
        inner, (first, end, place) = ir.IRBuilder(callback.append_basic_block()), callback.args
        count, given = cgutils.unpack_tuple(inner, inner.load(inner.bitcast(place, stored.type)), 2)
        with cgutils.for_range_slice(inner, first, end, _INT(1)) as (number, _):
            share = context.make_tuple(inner, share_type, [number, count])
            unpacked = cgutils.unpack_tuple(inner, given, len(arguments))
            context.call_internal_no_propagate(inner, compiled.fndesc, signature, [share, *unpacked])
        inner.ret_void()

        parallel_for = builder.inttoptr(values[0], _PARALLEL_FOR.as_pointer())
        builder.call(parallel_for, [_INT(0), values[1], _INT(1), callback, builder.bitcast(stored, _POINTER)])

    return types.void(types.int64, types.int64, work, arguments), generate


def _launch(address: int, shares: int, arguments: tuple[Any, ...]) -> None:
    _call_on_threads(address, shares, _WORK, arguments)


def threaded(work: Any) -> Callable[..., None]:
    """Of a compiled `work(share, *arguments)`, which must not raise. The result takes `(shares, *arguments)`."""
    # A copy with its own `_WORK`. Numba could not cache a function that got it as an argument, or in a closure.
    launch = python_types.FunctionType(_launch.__code__, globals() | {"_WORK": work})
    launch.__qualname__ = f"{work.__module__}.{work.py_func.__qualname__}".replace(".", "_")
    compiled = compiler(nogil=True)(launch)
    # Workers then wait for one of them to compile, and none reads Numba's cache while another writes it.
    compiled.compile = FileLock(Path(compiled.stats.cache_path, "compiling.lock"), mode=0o666)(compiled.compile)
    return lambda shares, *arguments: compiled(_ADDRESS, shares, arguments)
