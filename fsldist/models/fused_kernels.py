"""BatchNorm, a sum of branches, max-pooling and leaky ReLU in one pass over bf16 maps, for CPUs with AVX-512.

Numba's own vectoriser does badly on rows of a few channels, so these work on a type of 16 channels at once. That
type stays in this file, because Numba's cache notices a change only in the file of the function that it compiled.

Tensors are given by their addresses. Maps are channels-last bf16, and `branches` has one of each layer to be summed.
`window` has the places of the pixels that are pooled into one, from the first. `affine` is fp32 [branches + 1,
channels]: each branch's gain, and then the bias.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_FLOATS, _WORDS, _HALVES = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(16)))
Addresses = tuple[int, ...]
Shape = tuple[int, int, int, int]


class _Vector(types.Type):
    pass


_vector = _Vector("16 floats")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _define(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _vector if a == b == _vector else None)
    lower_builtin(symbol, _vector, _vector)(
        lambda _, builder, __, arguments: getattr(builder, instruction)(*arguments, flags=("contract",))
    )


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_symbol, _instruction)


def _repeated(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _WORDS(None))


def _masked(builder: Any, kind: Any, address: Any, index: Any, count: Any, stored: Any = None) -> Any:
    """Loads or stores the first `count` lanes."""
    start = builder.gep(builder.inttoptr(address, kind.element.as_pointer()), [index])
    mask = builder.icmp_signed(
        "<", _WORDS(list(range(LANES))), _repeated(builder, builder.trunc(count, _WORDS.element))
    )
    common = [builder.bitcast(start, kind.as_pointer()), ir.IntType(32)(2), mask]
    verb, result, arguments = (
        ("store", ir.VoidType(), [stored, *common]) if stored else ("load", kind, [*common, kind(None)])
    )
    name = f"llvm.masked.{verb}.v{LANES}{'f32' if kind is _FLOATS else 'i16'}.p0"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


_intrinsic: Any = intrinsic  # Its type says that callers pass the typing context too.
_PLACE = (types.int64, types.int64, types.int64)


@_intrinsic
def _all(_: Any, value: Any) -> Any:
    return _vector(types.float32), lambda _, builder, __, arguments: _repeated(builder, arguments[0])


@_intrinsic
def _if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _vector(a, b, then, otherwise), generate


@_intrinsic
def _read(_: Any, address: Any, index: Any, count: Any) -> Any:
    return _vector(*_PLACE), lambda _, builder, __, arguments: _masked(builder, _FLOATS, *arguments)


@_intrinsic
def _add_to(_: Any, address: Any, index: Any, count: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        *place, added = arguments
        _masked(builder, _FLOATS, *place, builder.fadd(_masked(builder, _FLOATS, *place), added))  # type: ignore[call-arg]

    return types.void(*_PLACE, _vector), generate


@_intrinsic
def _read_bf16(_: Any, address: Any, index: Any, count: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        words = builder.zext(_masked(builder, _HALVES, *arguments), _WORDS)
        return builder.bitcast(builder.shl(words, _WORDS(16)), _FLOATS)

    return _vector(*_PLACE), generate


@_intrinsic
def _write_bf16(_: Any, address: Any, index: Any, count: Any, values: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        words = builder.bitcast(arguments[3], _WORDS)
        to_nearest_even = builder.add(builder.and_(builder.lshr(words, _WORDS(16)), _WORDS(1)), _WORDS(0x7FFF))
        halves = builder.trunc(builder.lshr(builder.add(words, to_nearest_even), _WORDS(16)), _HALVES)
        _masked(builder, _HALVES, arguments[0], arguments[1], arguments[2], halves)

    return types.void(*_PLACE, _vector), generate


_kernel = numba.njit(nogil=True, cache=True)
_part = numba.njit(forceinline=True, cache=True)


@_part
def _normalised(branches: Addresses, affine: int, channels: int, first: int, at: int) -> Any:
    """Of the channels from `first` on, which lie `at` that place of the maps."""
    count = channels - first
    total = _read(affine, len(branches) * channels + first, count)
    for branch in range(len(branches)):
        total = total + _read(affine, branch * channels + first, count) * _read_bf16(branches[branch], at, count)
    return total


@_part
def _largest(branches: Addresses, affine: int, window: Addresses, channels: int, first: int, at: int) -> Any:
    """The window's largest value, and which of its pixels is the first to have it."""
    best, winner = _normalised(branches, affine, channels, first, at), _all(0)
    for pixel in range(1, len(window)):
        value = _normalised(branches, affine, channels, first, at + window[pixel])
        best, winner = _if_above(value, best, value, best), _if_above(value, best, _all(pixel), winner)
    return best, winner


@_part
def _only_for(pixel: int, winner: Any, values: Any) -> Any:
    distance = winner - _all(pixel)
    return _if_above(distance * distance, _all(0), _all(0), values)


@_part
def _rows(shape: Shape, window: Addresses, row: int) -> tuple[int, int, int]:
    """Where a row of the output begins in the maps, the step between its windows, and their number."""
    _, height, width, channels = shape
    side = 1 if len(window) == 1 else 2
    image, y = divmod(row, height // side)
    return (image * height + y * side) * width * channels, side * channels, width // side


@_kernel
def moments(maps: int, shape: Shape, sums: int) -> None:
    """Adds to sums [images, 2, channels] those of the values and of their squares."""
    images, height, width, channels = shape
    for row in range(images * height):
        for first in range(0, channels, LANES):
            total = squares = _all(0)
            for x in range(width):
                value = _read_bf16(maps, (row * width + x) * channels + first, channels - first)
                total, squares = total + value, squares + value * value
            _add_to(sums, row // height * 2 * channels + first, channels - first, total)
            _add_to(sums, (row // height * 2 + 1) * channels + first, channels - first, squares)


@_kernel
def forward(
    branches: Addresses, shape: Shape, window: Addresses, affine: int, slope: float, rows: int, out: int
) -> None:
    """rows: of the output, over all images."""
    channels = shape[3]
    for row in range(rows):
        start, step, width = _rows(shape, window, row)
        for first in range(0, channels, LANES):
            for x in range(width):
                best, _ = _largest(branches, affine, window, channels, first, start + x * step + first)
                value = _if_above(best, _all(0), best, best * _all(slope))
                _write_bf16(out, (row * width + x) * channels + first, channels - first, value)


@_kernel
def gradient_sums(
    branches: Addresses, shape: Shape, window: Addresses, affine: int, slope: float, rows: int, upstream: int, sums: int
) -> None:
    """Adds to sums [images, 3, channels] those of g, the gradient for the normalised sum, and of g times the first
    branch and the last."""
    channels, rows_an_image = shape[3], rows // shape[0]
    for row in range(rows):
        start, step, width = _rows(shape, window, row)
        for first in range(0, channels, LANES):
            count = channels - first
            total = with_first = with_last = _all(0)
            for x in range(width):
                at = start + x * step + first
                best, winner = _largest(branches, affine, window, channels, first, at)
                g = _read_bf16(upstream, (row * width + x) * channels + first, count)
                g = _if_above(best, _all(0), g, g * _all(slope))
                total = total + g
                for pixel in range(len(window)):
                    here = _only_for(pixel, winner, g)
                    with_first = with_first + here * _read_bf16(branches[0], at + window[pixel], count)
                    with_last = with_last + here * _read_bf16(branches[-1], at + window[pixel], count)
            for place, values in enumerate((total, with_first, with_last)):
                _add_to(sums, (row // rows_an_image * 3 + place) * channels + first, count, values)


@_part
def _write_gradients(
    branches: Addresses, affine: int, drift: int, outs: Addresses, channels: int, first: int, at: int, g: Any
) -> None:
    count = channels - first
    for branch in range(len(branches)):
        factor, offset = (
            _read(drift, 2 * branch * channels + first, count),
            _read(drift, (2 * branch + 1) * channels + first, count),
        )
        of_statistics = offset + factor * _read_bf16(branches[branch], at, count)
        _write_bf16(outs[branch], at, count, of_statistics + g * _read(affine, branch * channels + first, count))


@_kernel
def backward(
    branches: Addresses, shape: Shape, window: Addresses, affine: int, slope: float, rows: int, upstream: int,
    drift: int, outs: Addresses,
) -> None:  # fmt: skip
    """drift [branches, 2, channels]: the gradient through the batch's statistics is `drift[0] · value + drift[1]`."""
    images, height, full_width, channels = shape
    for row in range(rows):
        start, step, width = _rows(shape, window, row)
        for first in range(0, channels, LANES):
            for x in range(width):
                at = start + x * step + first
                best, winner = _largest(branches, affine, window, channels, first, at)
                g = _read_bf16(upstream, (row * width + x) * channels + first, channels - first)
                g = _if_above(best, _all(0), g, g * _all(slope))
                for pixel in range(len(window)):
                    here = _only_for(pixel, winner, g)
                    _write_gradients(branches, affine, drift, outs, channels, first, at + window[pixel], here)
    if len(window) > 1:  # An odd side has pixels that are in no window.
        for row in range(images * height):
            is_left_out = row % height == height // 2 * 2
            for x in range(0 if is_left_out else full_width // 2 * 2, full_width):
                for first in range(0, channels, LANES):
                    at = (row * full_width + x) * channels + first
                    _write_gradients(branches, affine, drift, outs, channels, first, at, _all(0))
