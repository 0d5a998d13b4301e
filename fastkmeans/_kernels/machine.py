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
    hide,
    instruction,
    join,
    shuffle,
    suffix,
    vector_pointer,
)
from .structs import I64, View, element
from .target import EMULATE_VNNI, HAS_BYTE_DOT, HAS_HALF, HAS_VNNI, REGISTER_BITS

I16, F32, F64 = ir.IntType(16), ir.FloatType(), ir.DoubleType()
_PAIR_DOT = "avx512.pmaddw.d.512" if REGISTER_BITS == 512 else "avx2.pmadd.wd"
WIDE = 8  # float64 lanes in which a row is read, on every processor, so sums keep their order
LINE = 16  # float32 values in a cache line


@instruction
def call(_: Any, address: Any, a: Any, b: Any, c: Any) -> Any:
    """Run the `Kernel` at `address`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        kernel = ir.FunctionType(ir.VoidType(), [argument.type for argument in args[1:]])
        builder.call(builder.inttoptr(args[0], kernel.as_pointer()), args[1:])

    kinds = [types.int64 if isinstance(kind, types.Integer) else kind for kind in (a, b, c)]
    return types.void(types.int64, *kinds), emit


@instruction
def opaque(_: Any, word: Any) -> Any:
    """The same integer. LLVM cannot see that, so it neither recomputes it nor unrolls its loop."""
    return types.int64(types.int64), lambda c, builder, sig, args: hide(builder, args[0])


@instruction
def read_word(_: Any, address: Any) -> Any:
    return types.int64(address), lambda c, b, s, args: b.load(b.inttoptr(args[0], I64.as_pointer()))


@instruction
def fetch_add(_: Any, address: Any, amount: Any) -> Any:
    """Add atomically to the integer at `address`, and return what it held."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        counter = builder.inttoptr(args[0], I64.as_pointer())
        return builder.atomic_rmw("add", counter, args[1], "acq_rel")

    return types.int64(types.int64, types.int64), emit


@instruction
def start_of(_: Any, view: Any) -> Any:
    """The address of a view's first element."""
    return types.int64(view), lambda c, b, s, args: b.ptrtoint(b.extract_value(args[0], 0), I64)


@instruction
def doubles_at(_: Any, address: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        start = builder.inttoptr(args[0], F64.as_pointer())
        return cgutils.make_anonymous_struct(builder, [start, args[1]])

    return View(types.float64, 1)(types.int64, types.int64), emit


@instruction
def tail(_: Any, view: Any, start: Any) -> Any:
    """`view[start:]`, for a view of one or two dimensions."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        width = builder.extract_value(args[0], 2) if view.ndim == 2 else I64(1)
        first = builder.gep(builder.extract_value(args[0], 0), [builder.mul(args[1], width)])
        length = builder.sub(builder.extract_value(args[0], 1), args[1])
        return builder.insert_value(builder.insert_value(args[0], first, 0), length, 1)

    return view(view, types.int64), emit


@instruction
def prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], I8.as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(3), I32(1)])

    return types.void(types.int64), emit


def _load_first(builder: Any, vector: Any, place: Any, count: Any) -> Any:
    """Emit a load of `count` lanes. The others are 0, and are not read."""
    count = broadcast(builder, builder.trunc(count, I32), vector.count)
    mask = builder.icmp_signed("<", count.type(list(range(vector.count))), count)
    name = f"llvm.masked.load.{suffix(vector)}.p0"
    return call_llvm(builder, name, vector, [place, I32(1), mask, vector(None)])


def load_lanes(builder: Any, vector: Any, addresses: list[Any], at: Any, left: Any) -> Any:
    """Emit a load from place `at` of each row, joined. Past `left` values it reads none: 0."""
    starts = [builder.inttoptr(address, vector.element.as_pointer()) for address in addresses]
    places = [builder.bitcast(builder.gep(start, [at]), vector.as_pointer()) for start in starts]
    result = cgutils.alloca_once(builder, ir.VectorType(vector.element, vector.count * len(places)))
    with builder.if_else(builder.icmp_signed(">=", left, I64(vector.count))) as (whole, part):
        with whole:
            builder.store(join(builder, [builder.load(place, align=1) for place in places]), result)
        with part:
            parts = [_load_first(builder, vector, place, left) for place in places]
            builder.store(join(builder, parts), result)
    return builder.load(result)


_ROW = types.UniTuple(types.int64, 3)


@instruction
def load_row(_: Any, row: Any, at: Any) -> Any:
    """WIDE values of `row` from `at` as float64. Lanes past its end are 0, and are not read.

    A row is the tuple (address, length, whether it holds float32 rather than float64).
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address, length, narrow = cgutils.unpack_tuple(builder, args[0])
        wanted, left = ir.VectorType(F64, WIDE), builder.sub(length, args[1])
        result = cgutils.alloca_once(builder, wanted)
        with builder.if_else(builder.icmp_signed("!=", narrow, I64(0))) as branches:
            for branch, scalar in zip(branches, (F32, F64), strict=True):
                with branch:
                    value = load_lanes(
                        builder, ir.VectorType(scalar, WIDE), [address], args[1], left
                    )
                    builder.store(builder.fpext(value, wanted), result)
        return builder.load(result)

    return VectorKind(types.float64, WIDE)(_ROW, types.int64), emit


@instruction
def load_line(_: Any, address: Any, at: Any, length: Any) -> Any:
    """LINE float32 values from place `at`. Lanes past `length` are 0, and are not read."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        left = builder.sub(args[2], args[1])
        return load_lanes(builder, ir.VectorType(F32, LINE), [args[0]], args[1], left)

    return VectorKind(types.float32, LINE)(types.int64, types.int64, types.int64), emit


@instruction
def load_words(_: Any, address: Any, count: Any) -> Any:
    """Up to eight 32-bit words, followed by zeros."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = ir.VectorType(I32, 8)
        return _load_first(builder, vector, builder.inttoptr(args[0], vector.as_pointer()), args[1])

    return VectorKind(types.int32, 8)(types.int64, types.int64), emit


_SIZES = {"f": [4, 8] + [2] * HAS_HALF, "u": [1, 2, 4, 8], "i": [1, 2, 4, 8]}
DTYPES = [np.dtype(f"{kind}{size}") for kind, sizes in _SIZES.items() for size in sizes]


def _widened(builder: Any, kind: np.dtype, places: list[Any]) -> Any:
    """Emit WIDE numbers as float64, from an address for each, or from one for all."""
    floats = {2: ir.HalfType(), 4: F32, 8: F64}
    scalar = floats[kind.itemsize] if kind.kind == "f" else ir.IntType(8 * kind.itemsize)
    part = ir.VectorType(scalar, WIDE // len(places)).as_pointer()
    value = join(builder, [builder.load(builder.inttoptr(at, part), align=1) for at in places])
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


def _per_register(builder: Any, name: str, result: Any, *operands: tuple[Any, Any]) -> Any:
    """Apply an x86 intrinsic to each register's share of (vector, lane type) operands."""

    def register(scalar: Any) -> Any:
        return ir.VectorType(scalar, REGISTER_BITS // scalar.width)

    lanes, parts = REGISTER_BITS // 32, []
    for first in range(0, operands[0][0].type.count, lanes):
        share = range(first, first + lanes)
        args = [builder.bitcast(shuffle(builder, v, share), register(t)) for v, t in operands]
        value = call_llvm(builder, f"llvm.x86.{name}", register(result), args)
        parts.append(builder.bitcast(value, register(I32)))
    return join(builder, parts)


def _emulated_dot(builder: Any, sums: Any, a: Any, b: Any, scalar: Any) -> Any:
    per_lane = 32 // scalar.width
    size = per_lane * sums.type.count
    narrow, wide = ir.VectorType(scalar, size), ir.VectorType(I32, size)
    products = builder.mul(
        (builder.zext if scalar == I8 else builder.sext)(builder.bitcast(a, narrow), wide),
        builder.sext(builder.bitcast(b, narrow), wide),
    )
    for first in range(per_lane):
        sums = builder.add(sums, shuffle(builder, products, range(first, size, per_lane)))
    return sums


@instruction
def dot_bytes(_: Any, unsigned: Any, signed: Any, sums: Any) -> Any:
    """Add to each int32 lane the dot product of its 4 unsigned and its 4 signed bytes.

    Without VNNI a lane holds two int16 sums, one for bytes 0 and 1 and one for bytes 2 and 3. They
    wrap around, and each pair of products must fit an int16. `join_sums` adds the two.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        x, c, acc = (builder.bitcast(v, args[2].type) for v in args)
        if EMULATE_VNNI or not HAS_BYTE_DOT:
            return _emulated_dot(builder, acc, x, c, I8)
        if HAS_VNNI:  # LLVM upgrades this signature where the intrinsic now takes bytes
            name = f"avx512.vpdpbusd.{REGISTER_BITS}"
            return _per_register(builder, name, I32, (acc, I32), (x, I32), (c, I32))
        name = "avx512.pmaddubs.w.512" if REGISTER_BITS == 512 else "avx2.pmadd.ub.sw"
        products = _per_register(builder, name, I16, (x, I8), (c, I8))
        shorts = ir.VectorType(I16, 2 * sums.lanes)
        added = builder.add(builder.bitcast(acc, shorts), builder.bitcast(products, shorts))
        return builder.bitcast(added, acc.type)

    return sums(unsigned, signed, sums), emit


@instruction
def dot_shorts(_: Any, a: Any, b: Any, sums: Any) -> Any:
    """Add to each int32 lane the dot product of its two pairs of int16."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        x, c, acc = (builder.bitcast(v, args[2].type) for v in args)
        if EMULATE_VNNI or not HAS_BYTE_DOT:
            return _emulated_dot(builder, acc, x, c, I16)
        if HAS_VNNI:
            name = f"avx512.vpdpwssd.{REGISTER_BITS}"
            return _per_register(builder, name, I32, (acc, I32), (x, I32), (c, I32))
        return builder.add(acc, _per_register(builder, _PAIR_DOT, I32, (x, I16), (c, I16)))

    return sums(a, b, sums), emit


@instruction
def join_sums(_: Any, sums: Any) -> Any:
    """The int32 totals of `dot_bytes`."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if HAS_VNNI or not HAS_BYTE_DOT:
            return args[0]
        ones = broadcast(builder, I32(0x10001), sums.lanes)
        return _per_register(builder, _PAIR_DOT, I32, (args[0], I16), (ones, I16))

    return sums(sums), emit
