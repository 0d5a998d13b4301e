"""Vector loads and stores at listed places, and the making of such lists."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .machine import F32, WIDE
from .simd import I8, I32, VectorKind, broadcast, hide, instruction, join, shuffle, vector_pointer
from .structs import I64, element
from .target import LANES


def _one_by_one(builder: Any, v: Any) -> Callable[[int], Any]:
    """What emits a lane as a scalar: through memory, which is quicker than extracting each."""
    spill = cgutils.alloca_once(builder, v.type)
    builder.store(v, spill)
    first = hide(builder, builder.bitcast(spill, v.type.element.as_pointer()))
    # Atomic, so that LLVM does not merge the loads again.
    return lambda i: builder.load_atomic(builder.gep(first, [I32(i)]), "unordered", 4)


def _visit(context: Any, builder: Any, view: Any, indices: Any, whole: Any, apart: Any) -> None:
    """Emit `whole(vector's address)` if the indices count upwards, else `apart(place of lane)`."""
    first, lanes = builder.extract_element(indices, I32(0)), indices.type.count
    run = builder.add(broadcast(builder, first, lanes), indices.type(list(range(lanes))))
    gaps = builder.bitcast(builder.icmp_signed("!=", indices, run), ir.IntType(lanes))
    with builder.if_else(builder.icmp_signed("==", gaps, gaps.type(0))) as (adjacent, scattered):
        with adjacent:
            vector = ir.VectorType(view.type.elements[0].pointee, lanes)
            whole(vector_pointer(context, builder, view, builder.zext(first, I64), vector))
        with scattered:
            index = _one_by_one(builder, indices)
            apart(lambda i: element(context, builder, view, builder.zext(index(i), I64)))


@instruction
def gather(_: Any, view: Any, indices: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = context.get_value_type(sig.return_type)
        result = cgutils.alloca_once(builder, vector)
        single = ir.VectorType(vector.element, 1).as_pointer()

        def apart(place: Any) -> None:
            places = (builder.bitcast(place(i), single) for i in range(vector.count))
            builder.store(join(builder, [builder.load(at, align=1) for at in places]), result)

        def whole(at: Any) -> None:
            builder.store(builder.load(at, align=1), result)

        _visit(context, builder, args[0], args[1], whole, apart)
        return builder.load(result)

    return VectorKind(view.dtype, indices.lanes)(view, indices), emit


@instruction
def gather_fours(_: Any, view: Any, indices: Any, at: Any) -> Any:
    """The groups of four values whose numbers are the WIDE `indices` from `at` on."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        four, groups = ir.VectorType(context.get_value_type(view.dtype), 4), []
        for i in range(WIDE):
            index = builder.load(element(context, builder, args[1], builder.add(args[2], I64(i))))
            start = builder.mul(builder.zext(index, I64), I64(4))
            groups.append(
                builder.load(vector_pointer(context, builder, args[0], start, four), align=1)
            )
        return join(builder, groups)

    return VectorKind(view.dtype, 4 * WIDE)(view, indices, types.int64), emit


@instruction
def scatter(_: Any, view: Any, indices: Any, v: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        def apart(place: Any) -> None:
            value = _one_by_one(builder, args[2])
            for i in range(v.lanes):
                builder.store(value(i), place(i))

        def whole(at: Any) -> None:
            builder.store(args[2], at, align=1)

        _visit(context, builder, args[0], args[1], whole, apart)

    return types.void(view, indices, v), emit


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose the squares of `len(rows)` lanes that lie side by side in these vectors."""

    def mix(a: Any, b: Any, turns: list[int]) -> Any:
        return shuffle(builder, a, [at + i for at in range(0, LANES, len(turns)) for i in turns], b)

    if len(rows) == 4:  # in the two steps that x86 has instructions for
        a, b, c, d = rows
        ones = [[i, i + LANES, i + 1, i + 1 + LANES] for i in (0, 2)]
        twos = [[i, i + 1, i + LANES, i + 1 + LANES] for i in (0, 2)]
        return [mix(mix(a, b, one), mix(c, d, one), two) for one in ones for two in twos]
    half = len(rows) // 2
    pairs = list(
        zip(_transpose(builder, rows[:half]), _transpose(builder, rows[half:]), strict=True)
    )
    turns = [*range(half), *range(LANES, LANES + half)]
    return [mix(a, b, [side + i for i in turns]) for side in (0, half) for a, b in pairs]


@instruction
def transpose(_: Any, v: Any) -> Any:
    """A square of LANES rows; or what `load_fours` gives, as [column, row]."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        rows = [shuffle(builder, args[0], range(at, at + LANES)) for at in range(0, v.lanes, LANES)]
        return join(builder, _transpose(builder, rows))

    return v(v), emit


def _in_turns(builder: Any, load: Callable[[int], Any], size: int) -> list[Any]:
    """The parts that `load` emits for LANES rows, joined as `_transpose` wants them."""
    return [join(builder, [load(i) for i in range(r, LANES, size)]) for r in range(size)]


@instruction
def load_fours(_: Any, address: Any, stride: Any, scalar: Any) -> Any:
    """Four values from each of LANES rows, in the order that `transpose` takes."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        four = ir.VectorType(context.get_value_type(scalar.dtype), 4).as_pointer()

        def values(i: int) -> Any:
            at = builder.add(args[0], builder.mul(args[1], I64(i)))
            return builder.load(builder.inttoptr(at, four), align=1)

        return join(builder, _in_turns(builder, values, 4))

    return VectorKind(scalar.dtype, 4 * LANES)(types.int64, types.int64, scalar), emit


@instruction
def load_across(_: Any, addresses: Any, j: Any, count: Any) -> Any:
    """`count` float32 words from the j-th on at each of LANES addresses, as [word, address]."""
    size = count.literal_value

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        start = hide(builder, builder.extract_value(args[0], 0))  # as in `_one_by_one`
        addresses = builder.insert_value(args[0], start, 0)

        def words(i: int) -> Any:
            address = builder.load(element(context, builder, addresses, I64(i)))
            at = builder.gep(builder.inttoptr(address, F32.as_pointer()), [args[1]])
            return builder.load(builder.bitcast(at, ir.VectorType(F32, size).as_pointer()), align=1)

        return join(builder, _transpose(builder, _in_turns(builder, words, size)))

    return VectorKind(types.float32, size * LANES)(addresses, types.int64, count), emit


_SET_BITS = bytearray(
    bit for byte in range(256) for bit in ([i for i in range(8) if byte >> i & 1] + [0] * 8)[:8]
)


@instruction
def append_lanes(_: Any, view: Any, count: Any, first: Any, mask: Any) -> Any:
    """Write `first + i` for each true lane i to `view[count:]`, and return the new count.

    If `first` is a vector of 8, write its lanes instead. There is no branch, and up to 8 entries
    past the new count are overwritten.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        table = cgutils.make_bytearray(_SET_BITS)
        table = context.insert_unique_const(builder.module, "set_bits", table)
        table = builder.bitcast(table, ir.VectorType(I8, 8).as_pointer())
        out, used, indices = args[0], args[1], ir.VectorType(I32, 8)
        for part in range(0, mask.lanes, 8):
            byte = builder.bitcast(shuffle(builder, args[3], range(part, part + 8)), I8)
            byte = builder.zext(byte, I64)
            lanes = builder.zext(builder.load(builder.gep(table, [byte]), align=1), indices)
            if isinstance(first, VectorKind):  # LLVM makes one permutation of this
                values = lanes
                for i in map(I32, range(8)):
                    value = builder.extract_element(args[2], builder.extract_element(lanes, i))
                    values = builder.insert_element(values, value, i)
            else:
                base = builder.trunc(builder.add(args[2], I64(part)), I32)
                values = builder.add(lanes, broadcast(builder, base, 8))
            builder.store(values, vector_pointer(context, builder, out, used, indices), align=1)
            used = builder.add(used, builder.ctpop(byte))
        return used

    given = first if isinstance(first, VectorKind) else types.int64
    return types.int64(view, types.int64, given, mask), emit
