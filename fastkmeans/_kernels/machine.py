"""Operations on raw addresses, and the instructions that differ between processors."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .simd import (
    I8,
    I32,
    VectorKind,
    broadcast,
    call_llvm,
    instruction,
    shuffle,
    suffix,
    vector_pointer,
)
from .structs import I64, element
from .target import EMULATE_VNNI, HAS_HALF, HAS_VNNI, PANEL, REGISTER_BITS

I16, F32, F64 = ir.IntType(16), ir.FloatType(), ir.DoubleType()
WIDE = 8  # float64 lanes in which a row is read, on every processor, so sums keep their order


@instruction
def call(_: Any, address: Any, a: Any, b: Any, c: Any) -> Any:
    """Run the `Kernel` at `address`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        kernel = ir.FunctionType(ir.VoidType(), [argument.type for argument in args[1:]])
        builder.call(builder.inttoptr(args[0], kernel.as_pointer()), args[1:])

    kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in (a, b, c)]
    return types.void(types.int64, *kinds), emit


@instruction
def read_word(_: Any, address: Any) -> Any:
    return types.int64(address), lambda c, b, s, args: b.load(b.inttoptr(args[0], I64.as_pointer()))


@instruction
def fetch_add(_: Any, address: Any, amount: Any) -> Any:
    """Add atomically to the integer at `address`, and return what it held."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        counter = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw("add", counter, args[1], "monotonic")

    return types.int64(types.int64, types.int64), emit


@instruction
def start_of(_: Any, view: Any) -> Any:
    """The address of a view's first element."""
    return types.int64(view), lambda c, b, s, args: b.ptrtoint(b.extract_value(args[0], 0), I64)


@instruction
def tail(_: Any, view: Any, start: Any) -> Any:
    """`view[start:]`, for a view of one or two dimensions."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        width = builder.extract_value(args[0], 2) if view.ndim == 2 else I64(1)
        first = builder.gep(builder.extract_value(args[0], 0), [builder.mul(args[1], width)])
        length = builder.sub(builder.extract_value(args[0], 1), args[1])
        return builder.insert_value(builder.insert_value(args[0], first, 0), length, 1)

    return view(view, types.int64), emit


def _prefetch(builder: Any, pointer: Any) -> None:
    args = [builder.bitcast(pointer, I8.as_pointer()), I32(0), I32(3), I32(1)]
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), args)


@instruction
def prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        _prefetch(builder, builder.inttoptr(args[0], I8.as_pointer()))

    return types.void(types.int64), emit


def _load_lanes(builder: Any, vector: Any, wanted: Any, row: Any, at: Any) -> Any:
    """Emit a load from `row[at:]` that reads nothing past the row's end, and gives zeros there."""
    address, length, _ = cgutils.unpack_tuple(builder, row)
    pointer = builder.gep(builder.inttoptr(address, vector.element.as_pointer()), [at])
    pointer, lanes = builder.bitcast(pointer, vector.as_pointer()), vector.count
    result, fits = cgutils.alloca_once(builder, wanted), builder.add(at, I64(lanes))
    with builder.if_else(builder.icmp_signed("<=", fits, length)) as (whole, part):
        with whole:
            builder.store(builder.fpext(builder.load(pointer, align=1), wanted), result)
        with part:
            count = broadcast(builder, builder.trunc(builder.sub(length, at), I32), lanes)
            mask = builder.icmp_signed("<", count.type(list(range(lanes))), count)
            name = f"llvm.masked.load.{suffix(vector)}.p0"
            value = call_llvm(builder, name, vector, [pointer, I32(1), mask, vector(None)])
            builder.store(builder.fpext(value, wanted), result)
    return builder.load(result)


_ROW = types.UniTuple(types.int64, 3)


@instruction
def load_row(_: Any, row: Any, at: Any) -> Any:
    """WIDE values of `row` from `at` as float64. Lanes past its end are 0, and are not read.

    A row is the tuple (address, length, whether it holds float32 rather than float64).
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        wanted, narrow = ir.VectorType(F64, WIDE), builder.extract_value(args[0], 2)
        result = cgutils.alloca_once(builder, wanted)
        with builder.if_else(builder.icmp_signed("!=", narrow, I64(0))) as branches:
            for branch, scalar in zip(branches, (F32, F64), strict=True):
                with branch:
                    value = _load_lanes(builder, ir.VectorType(scalar, WIDE), wanted, *args)
                    builder.store(value, result)
        return builder.load(result)

    return VectorKind(types.float64, WIDE)(_ROW, types.int64), emit


@instruction
def load_narrow_row(_: Any, row: Any, at: Any) -> Any:
    """Likewise, twice as many values of a float32 row as they are."""
    vector, result = ir.VectorType(F32, 2 * WIDE), VectorKind(types.float32, 2 * WIDE)
    return result(_ROW, types.int64), lambda c, b, s, args: _load_lanes(b, vector, vector, *args)


_SIZES = {"f": [4, 8] + [2] * HAS_HALF, "u": [1, 2, 4, 8], "i": [1, 2, 4, 8]}
DTYPES = [np.dtype(f"{kind}{size}") for kind, sizes in _SIZES.items() for size in sizes]


def _widened(builder: Any, kind: np.dtype, places: list[Any]) -> Any:
    """Emit WIDE numbers as float64, from an address for each, or from one for all."""
    floats = {2: ir.HalfType(), 4: F32, 8: F64}
    scalar = floats[kind.itemsize] if kind.kind == "f" else ir.IntType(8 * kind.itemsize)
    part = ir.VectorType(scalar, WIDE // len(places)).as_pointer()
    value = _join(builder, [builder.load(builder.inttoptr(at, part), align=1) for at in places])
    cast = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[kind.kind]
    return value if scalar == F64 else cast(value, ir.VectorType(F64, WIDE))


@instruction
def widen(_: Any, dtype: Any, address: Any, offsets: Any, count: Any, out: Any) -> Any:
    """Convert `count` numbers of `DTYPES[dtype]` to float64 in `out`, which needs WIDE to spare.

    They lie at these `offsets` from `address`; if there are none, one after another. Only whole
    vectors are stored, since loading one soon after storing its parts stalls the processor.
    """

    def emit_loops(context: Any, builder: Any, kind: np.dtype, *args: Any) -> None:
        address, offsets, count, out = args
        packed = builder.icmp_signed("==", builder.extract_value(offsets, 1), I64(0))

        def place(j: Any, listed: bool) -> Any:
            if listed:
                return builder.add(address, builder.load(element(context, builder, offsets, j)))
            return builder.add(address, builder.mul(j, I64(kind.itemsize)))

        whole, last = builder.and_(count, I64(-WIDE)), builder.sub(count, I64(1))
        loops = [
            (I64(0), builder.select(packed, whole, I64(0)), 1, False),
            (builder.select(packed, whole, count), count, WIDE, False),
            (builder.select(packed, count, I64(0)), count, WIDE, True),
        ]
        for start, stop, loads, listed in loops:
            with cgutils.for_range_slice(builder, start, stop, I64(WIDE)) as (j, _):
                lanes = [builder.add(j, I64(i)) for i in range(loads)]
                lanes = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in lanes]
                value = _widened(builder, kind, [place(i, listed) for i in lanes])
                builder.store(value, vector_pointer(context, builder, out, j, value.type), align=1)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        for code, kind in enumerate(DTYPES):
            with builder.if_then(builder.icmp_signed("==", args[0], I64(code))):
                emit_loops(context, builder, kind, *args[1:])

    return types.void(types.int64, types.int64, offsets, types.int64, out), emit


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [
            shuffle(builder, a, lanes, b) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def _columns(builder: Any, rows: list[Any]) -> list[Any]:
    """The transpose of 8 vectors of 4 or 16 words."""
    size = rows[0].type.count
    fours = [[_join(builder, rows[i::4]) for i in range(4)]] if size == 4 else [rows[:4], rows[4:]]
    lanes, turned = fours[0][0].type.count, []

    def mix(a: Any, b: Any, from_b: list[int], places: list[int]) -> Any:
        pattern = [lanes * side + place for side, place in zip(from_b, places, strict=True)]
        return shuffle(builder, a, [at + i for at in range(0, lanes, 4) for i in pattern], b)

    for a, b, c, d in fours:  # 4 x 4 transposes within each 128 bits
        for word in range(4):
            pair, half = word & 2, 2 * (word & 1)
            ab, cd = (
                mix(*v, [0, 1, 0, 1], [pair, pair, pair + 1, pair + 1]) for v in ((a, b), (c, d))
            )
            turned.append(mix(ab, cd, [0, 0, 1, 1], [half, half + 1] * 2))
    if size == 4:
        return turned
    joins = [[*range(at, at + 4), *range(16 + at, 20 + at)] for at in range(0, 16, 4)]
    return [shuffle(builder, turned[w], join, turned[4 + w]) for join in joins for w in range(4)]


@instruction
def transpose(_: Any, records: Any, picks: Any, panel: Any) -> Any:
    """Write word j of record `picks[i]` to `panel[j * PANEL + i]`, for j up to a multiple of 4.

    The next panel's records, `picks[PANEL + i]`, are prefetched meanwhile.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        table, indices, out = args
        width = builder.extract_value(table, 2)
        whole = builder.and_(width, I64(-16)) if REGISTER_BITS == 512 else I64(0)
        with cgutils.for_range_slice(builder, I64(0), I64(PANEL), I64(8)) as (part, _):
            rows = []
            for i in [*range(8), *range(PANEL, PANEL + 8)]:
                pick = builder.load(element(context, builder, indices, builder.add(part, I64(i))))
                rows.append(element(context, builder, table, builder.zext(pick, I64), width))
            for start, stop, size in (I64(0), whole, 16), (whole, width, 4):
                with cgutils.for_range_slice(builder, start, stop, I64(size)) as (j, _):
                    kind = ir.VectorType(F32, size).as_pointer()
                    places = [builder.bitcast(builder.gep(row, [j]), kind) for row in rows]
                    new_line = builder.icmp_signed("==", builder.and_(j, I64(15)), I64(0))
                    with builder.if_then(new_line):
                        for place in places[8:]:
                            _prefetch(builder, place)
                    loaded = [builder.load(place, align=4) for place in places[:8]]
                    for word, column in enumerate(_columns(builder, loaded)):
                        at = builder.add(builder.mul(builder.add(j, I64(word)), I64(PANEL)), part)
                        place = vector_pointer(context, builder, out, at, column.type)
                        builder.store(column, place, align=4)

    return types.void(records, picks, panel), emit


def _per_register(builder: Any, name: str, result: Any, *operands: tuple[Any, Any]) -> Any:
    """Apply an x86 intrinsic to each register's share of (vector, lane type) operands."""

    def register(scalar: Any) -> Any:
        return ir.VectorType(scalar, REGISTER_BITS // scalar.width)

    lanes, parts = REGISTER_BITS // 32, []
    for first in range(0, PANEL, lanes):
        share = range(first, first + lanes)
        args = [builder.bitcast(shuffle(builder, v, share), register(t)) for v, t in operands]
        value = call_llvm(builder, f"llvm.x86.{name}", register(result), args)
        parts.append(builder.bitcast(value, register(I32)))
    return _join(builder, parts)


def _emulated_dot(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    as_bytes, as_ints = ir.VectorType(I8, 4 * PANEL), ir.VectorType(I32, 4 * PANEL)
    products = builder.mul(
        builder.zext(builder.bitcast(unsigned, as_bytes), as_ints),
        builder.sext(builder.bitcast(signed, as_bytes), as_ints),
    )
    for byte in range(4):
        sums = builder.add(sums, shuffle(builder, products, range(byte, 4 * PANEL, 4)))
    return sums


@instruction
def dot_bytes(_: Any, unsigned: Any, signed: Any, sums: Any) -> Any:
    """Add to each int32 lane the dot product of its 4 unsigned bytes with the word `signed`.

    Without VNNI a lane holds two int16 sums, one for bytes 0 and 1 and one for bytes 2 and 3. They
    wrap around, and each pair of products must fit an int16. `join_sums` adds the two.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        x, acc = builder.bitcast(args[0], args[2].type), args[2]
        c = broadcast(builder, builder.bitcast(args[1], I32), PANEL)
        if EMULATE_VNNI:
            return _emulated_dot(builder, acc, x, c)
        if HAS_VNNI:  # LLVM upgrades this signature where the intrinsic now takes bytes
            name = f"avx512.vpdpbusd.{REGISTER_BITS}"
            return _per_register(builder, name, I32, (acc, I32), (x, I32), (c, I32))
        name = "avx512.pmaddubs.w.512" if REGISTER_BITS == 512 else "avx2.pmadd.ub.sw"
        products, shorts = (
            _per_register(builder, name, I16, (x, I8), (c, I8)),
            ir.VectorType(I16, 2 * PANEL),
        )
        added = builder.add(builder.bitcast(acc, shorts), builder.bitcast(products, shorts))
        return builder.bitcast(added, acc.type)

    return sums(unsigned, signed, sums), emit


@instruction
def join_sums(_: Any, sums: Any) -> Any:
    """The int32 totals of `dot_bytes`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if HAS_VNNI:
            return args[0]
        name = "avx512.pmaddw.d.512" if REGISTER_BITS == 512 else "avx2.pmadd.wd"
        ones = broadcast(builder, I32(0x10001), PANEL)
        return _per_register(builder, name, I32, (args[0], I16), (ones, I16))

    return sums(sums), emit
