"""Vectors that hold several rows side by side, each in an equal share of the lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .machine import F32, load_lanes
from .simd import (
    VectorKind,
    add,
    broadcast,
    choose,
    fold,
    instruction,
    join,
    shuffle,
    vector_pointer,
)
from .structs import I64, element
from .target import LANES, ROWS, VECTOR

Picks = tuple[int, ...]  # the addresses of ROWS rows


@instruction
def take_addresses(_: Any, view: Any) -> Any:
    result = types.UniTuple(types.int64, ROWS)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        values = [builder.load(element(context, builder, args[0], I64(i))) for i in range(ROWS)]
        return context.make_tuple(builder, result, values)

    return result(view), emit


@instruction
def load_each(_: Any, rows: Any, j: Any, left: Any, scalar: Any) -> Any:
    """VECTOR values of each row from column j on. Past `left` values it reads none: 0."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(scalar.dtype), VECTOR)
        return load_lanes(builder, vector, cgutils.unpack_tuple(builder, args[0]), *args[1:3])

    return VectorKind(scalar.dtype, ROWS * VECTOR)(rows, types.int64, types.int64, scalar), emit


def _spread(builder: Any, places: Any) -> Any:
    return join(builder, [broadcast(builder, builder.load(place), LANES) for place in places])


@instruction
def each(_: Any, view: Any, at: Any) -> Any:
    """Each of the ROWS values from `view[at]` on, in all LANES of its share."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        indices = (builder.add(args[1], I64(row)) for row in range(ROWS))
        return _spread(builder, [element(context, builder, args[0], i) for i in indices])

    return VectorKind(view.dtype, ROWS * LANES)(view, types.int64), emit


@instruction
def each_picked(_: Any, rows: Any, j: Any) -> Any:
    """Likewise, word j of each row."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        starts = (
            builder.inttoptr(a, F32.as_pointer()) for a in cgutils.unpack_tuple(builder, args[0])
        )
        return _spread(builder, [builder.gep(start, [args[1]]) for start in starts])

    return VectorKind(types.float32, ROWS * LANES)(rows, types.int64), emit


@instruction
def repeat(_: Any, v: Any, n_rows: Any) -> Any:
    """The same vector for every row."""
    typed = VectorKind(v.scalar, n_rows.literal_value * v.lanes)(v, n_rows)
    return typed, lambda c, builder, s, args: join(builder, [args[0]] * n_rows.literal_value)


@instruction
def pair(_: Any, a: Any, b: Any) -> Any:
    return VectorKind(a.scalar, 2 * a.lanes)(a, b), lambda c, builder, s, args: join(builder, args)


@instruction
def stretch(_: Any, v: Any, lanes: Any) -> Any:
    """Each lane, `lanes` times over."""
    order = [i for i in range(v.lanes) for _ in range(lanes.literal_value)]
    return VectorKind(v.scalar, len(order))(v, lanes), lambda c, b, s, a: shuffle(b, a[0], order)


@instruction
def interleave(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Rows of four lanes, one from each vector."""
    order = [part * a.lanes + i for i in range(a.lanes) for part in range(4)]

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return shuffle(builder, join(builder, list(args)), order)

    return VectorKind(a.scalar, len(order))(a, b, c, d), emit


@instruction
def deinterleave(_: Any, v: Any) -> Any:
    """The reverse."""
    result = types.UniTuple(VectorKind(v.scalar, v.lanes // 4), 4)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        columns = [shuffle(builder, args[0], range(j, v.lanes, 4)) for j in range(4)]
        return context.make_tuple(builder, result, columns)

    return result(v), emit


def _places(context: Any, builder: Any, share: Any, view: Any, at: Any, stride: Any) -> list[Any]:
    starts = [builder.add(at, builder.mul(stride, I64(row))) for row in range(ROWS)]
    return [vector_pointer(context, builder, view, start, share) for start in starts]


@instruction
def load_rows(_: Any, view: Any, at: Any, stride: Any, lanes: Any) -> Any:
    """`lanes` values from each of ROWS places, `stride` apart."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        share = ir.VectorType(context.get_value_type(view.dtype), lanes.literal_value)
        places = _places(context, builder, share, *args[:3])
        return join(builder, [builder.load(place, align=1) for place in places])

    result = VectorKind(view.dtype, ROWS * lanes.literal_value)
    return result(view, types.int64, types.int64, lanes), emit


@instruction
def store_rows(_: Any, view: Any, at: Any, stride: Any, v: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        size = v.lanes // ROWS
        share = ir.VectorType(args[3].type.element, size)
        for row, place in enumerate(_places(context, builder, share, *args[:3])):
            part = shuffle(builder, args[3], range(row * size, (row + 1) * size))
            builder.store(part, place, align=1)

    return types.void(view, types.int64, types.int64, v), emit


def _folded(v: Any, size: Any, combine: Any, n_rows: int, width: int) -> Any:
    typed = VectorKind(v.scalar, size.literal_value)(v, size)
    return typed, lambda c, builder, s, args: fold(builder, args[0], combine, n_rows, width)


@instruction
def row_totals(_: Any, v: Any, n_rows: Any) -> Any:
    return _folded(v, n_rows, add, n_rows.literal_value, 1)


@instruction
def row_maxima(_: Any, v: Any, n_rows: Any) -> Any:
    return _folded(v, n_rows, choose(">"), n_rows.literal_value, 1)


@instruction
def column_totals(_: Any, v: Any, width: Any) -> Any:
    return _folded(v, width, add, 1, width.literal_value)


@instruction
def column_minima(_: Any, v: Any, width: Any) -> Any:
    return _folded(v, width, choose("<"), 1, width.literal_value)


@instruction
def column_maxima(_: Any, v: Any, width: Any) -> Any:
    return _folded(v, width, choose(">"), 1, width.literal_value)


@instruction
def two_smallest(_: Any, so_far: Any, v: Any) -> Any:
    """Those of each column, given the two of the rows before these."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        low, high, width = choose("<"), choose(">"), so_far.dtype.lanes
        least, second = cgutils.unpack_tuple(builder, args[0])
        for first in range(0, v.lanes, width):
            row = shuffle(builder, args[1], range(first, first + width))
            least, second = (
                low(builder, least, row),
                low(builder, second, high(builder, least, row)),
            )
        return context.make_tuple(builder, so_far, [least, second])

    return so_far(so_far, v), emit
