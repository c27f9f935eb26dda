"""A Numba type that is one vector register of channels. Numba's own vectoriser does badly on rows of a few channels.

Arrays are C-contiguous, and indexed as if flat. One of int16 holds bf16.
"""

import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic as untyped_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 16 if HAS_AVX512 else 8
FLOATS, _WORDS, _HALVES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(16)))
FUSED = ("contract",)
"""Lets a product and a sum become one instruction."""

intrinsic: Any = untyped_intrinsic  # Its type says that callers pass the typing context too.


def compiler(**options: Any) -> Callable[[Any], Any]:
    def compiled(function: Any) -> Any:
        # Numba's cache goes by this name, and notices a change only in the function's own file.
        sources = [Path(function.__code__.co_filename), *sorted(Path(__file__).parent.glob("*.py"))]
        function.__qualname__ += "_" + hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
        return numba.njit(cache=True, no_cfunc_wrapper=True, **options)(function)  # type: ignore[call-overload]

    return compiled


# These allocate nothing, so they need not count references to their arrays.
kernel = compiler(_nrt=False, no_cpython_wrapper=True)
part = compiler(_nrt=False, no_cpython_wrapper=True, forceinline=True)


class _Vector(types.Type):
    pass


_vector = _Vector(f"{LANES} floats")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _define(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _vector if a == b == _vector else None)
    lower_builtin(symbol, _vector, _vector)(
        lambda _, builder, __, arguments: getattr(builder, instruction)(*arguments, flags=FUSED)
    )


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_symbol, _instruction)


def repeated(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _WORDS(None))


def access(builder: Any, start: Any, count: Any = None, stored: Any = None) -> Any:
    """Loads or stores a vector at a pointer. With AVX-512, only its first `count` lanes; else they must all exist."""
    kind = ir.VectorType(start.type.pointee, LANES)
    place = builder.bitcast(start, kind.as_pointer())
    if count is None or not HAS_AVX512:
        return builder.store(stored, place, align=2) if stored else builder.load(place, align=2)
    mask = builder.icmp_signed("<", _WORDS(list(range(LANES))), repeated(builder, builder.trunc(count, _WORDS.element)))
    common = [place, ir.IntType(32)(2), mask]
    verb, result, arguments = (
        ("store", ir.VoidType(), [stored, *common]) if stored else ("load", kind, [*common, kind(None)])
    )
    name = f"llvm.masked.{verb}.v{LANES}{'f32' if kind == FLOATS else 'i16'}.p0"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _vector(types.float32), lambda _, builder, __, arguments: repeated(builder, arguments[0])


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _vector(a, b, then, otherwise), generate


@intrinsic
def read(_: Any, array: Any, index: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = access(builder, pointer(context, builder, array, *arguments[:2]), arguments[2])
        if array.dtype == types.float32:
            return values
        return builder.bitcast(builder.shl(builder.zext(values, _WORDS), _WORDS(16)), FLOATS)

    return _vector(array, types.int64, types.int64), generate


@intrinsic
def write(_: Any, array: Any, index: Any, count: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        stored = arguments[3]
        if array.dtype != types.float32:
            words = builder.bitcast(stored, _WORDS)
            to_nearest_even = builder.add(builder.and_(builder.lshr(words, _WORDS(16)), _WORDS(1)), _WORDS(0x7FFF))
            stored = builder.trunc(builder.lshr(builder.add(words, to_nearest_even), _WORDS(16)), _HALVES)
        access(builder, pointer(context, builder, array, *arguments[:2]), arguments[2], stored)

    return types.void(array, types.int64, types.int64, _vector), generate
