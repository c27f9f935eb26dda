"""The smallest piece of a matrix product, whose sums stay in registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fsldist.models.kernels import PANEL
from fsldist.models.kernels.vectors import FLOATS, FUSED, HAS_AVX512, LANES, access, intrinsic, pointer, repeated

ROWS = 12 if HAS_AVX512 else 6
"""So many rows of a panel fill twelve registers."""


@intrinsic(prefer_literal=True)
def product(
    _: Any, left: Any, left_at: Any, right: Any, right_at: Any, out: Any, out_at: Any, depth: Any, adds: Any
) -> Any:
    """[ROWS, depth] times [depth, PANEL]. Each `_at` is a start and a step between rows; the left's, and columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def place(argument: int, *indices: Any) -> Any:
            total, *steps = cgutils.unpack_tuple(builder, arguments[argument + 1])
            for index, step in zip(indices, steps, strict=True):
                total = builder.add(total, builder.mul(step, step.type(index) if isinstance(index, int) else index))
            return pointer(context, builder, signature.args[argument], arguments[argument], total)

        def vectors_at(start: Any) -> list[Any]:
            return [builder.gep(start, [ir.IntType(64)(column)]) for column in range(0, PANEL, LANES)]

        targets = [vectors_at(place(4, row)) for row in range(ROWS)]
        sums = [[cgutils.alloca_once_value(builder, FLOATS(0)) for _ in row] for row in targets]
        with cgutils.for_range(builder, arguments[6]) as inner:
            columns = [access(builder, start) for start in vectors_at(place(2, inner.index))]
            for row, totals in enumerate(sums):
                factor = repeated(builder, builder.load(place(0, row, inner.index)))
                for column, total in zip(columns, totals, strict=True):
                    term = builder.fmul(column, factor, flags=FUSED)
                    builder.store(builder.fadd(builder.load(total), term, flags=FUSED), total)
        for row_targets, totals in zip(targets, sums, strict=True):
            for target, total in zip(row_targets, totals, strict=True):
                value = builder.load(total)
                access(
                    builder,
                    target,
                    stored=builder.fadd(value, access(builder, target)) if adds.literal_value else value,
                )

    two, three = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)
    return types.void(left, three, right, two, out, two, types.int64, adds), generate
