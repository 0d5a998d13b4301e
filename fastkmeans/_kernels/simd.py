"""SIMD registers as Numba values: LLVM vector types, which LLVM lowers for any processor.

Vectors take `+ - * / & | ^ >> < <= > >= == !=`, and a scalar operand stands for that value in
every lane. A comparison gives a vector of booleans, and is false for NaN.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .structs import I64, element
from .target import PANEL

I1, I8, I32 = ir.IntType(1), ir.IntType(8), ir.IntType(32)
instruction: Callable[[Any], Any] = intrinsic(prefer_literal=True)


Vector = Any  # in annotations: a value of a VectorKind


class VectorKind(types.Type):
    def __init__(self, scalar: Any, lanes: int) -> None:
        self.scalar, self.lanes = types.unliteral(scalar), lanes
        super().__init__(f"VectorKind({self.scalar}, {lanes})")


@register_model(VectorKind)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorKind) -> None:
        scalar = manager.lookup(kind.scalar).get_value_type()
        super().__init__(manager, kind, ir.VectorType(scalar, kind.lanes))


def call_llvm(builder: Any, name: str, result: Any, args: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def suffix(vector: Any) -> str:
    """The part of an LLVM intrinsic's name that gives its vector type."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffle(builder: Any, a: Any, lanes: Any, b: Any = None) -> Any:
    order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(a, a if b is None else b, order)


def join(builder: Any, parts: list[Any]) -> Any:
    """One vector from a power of two of them."""
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, a, lanes, b) for a, b in pairs]
    return parts[0]


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
    return shuffle(builder, single, [0] * lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Broadcast the scalars among `values` to the type of the first vector."""
    vector = next(kind for kind in kinds if isinstance(kind, VectorKind))
    return [
        value
        if isinstance(kind, VectorKind)
        else broadcast(builder, context.cast(builder, value, kind, vector.scalar), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _compare(builder: Any, relation: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(relation, a, b)


def _define_operator(function: Any, for_floats: str, for_ints: str | None = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        if isinstance(a, VectorKind):
            return a if for_ints else VectorKind(types.boolean, a.lanes)
        return None

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        a, b = _operands(context, builder, sig.args, args)
        if for_ints is None:
            return _compare(builder, for_floats, a, b)
        return getattr(builder, for_floats if _is_float(a) else for_ints)(a, b)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, VectorKind, types.Any)(emit)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")
_define_operator(operator.and_, "", "and_")
_define_operator(operator.or_, "", "or_")
_define_operator(operator.xor, "", "xor")
_define_operator(operator.rshift, "", "ashr")
_define_operator(operator.lt, "<")
_define_operator(operator.le, "<=")
_define_operator(operator.gt, ">")
_define_operator(operator.ge, ">=")
_define_operator(operator.eq, "==")
_define_operator(operator.ne, "!=")


def lanewise(result: Any, kinds: tuple[Any, ...], body: Callable[..., Any]) -> Any:
    """The typing and code of `body(builder, *vectors)`, with scalar arguments broadcast."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return body(builder, *_operands(context, builder, kinds, args))

    return result(*kinds), emit


def _named(name: str) -> Callable[..., Any]:
    return lambda builder, *v: call_llvm(builder, f"llvm.{name}.{suffix(v[0].type)}", v[0].type, v)


def choose(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(_compare(builder, relation, a, b), a, b)


@instruction
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    return lanewise(a, (a, b, c), _named("fmuladd"))


@instruction
def minimum(_: Any, a: Any, b: Any) -> Any:
    """A NaN in `a` gives `b`."""
    return lanewise(a, (a, b), choose("<"))


@instruction
def maximum(_: Any, a: Any, b: Any) -> Any:
    """A NaN in `a` gives `b`."""
    return lanewise(a, (a, b), choose(">"))


@instruction
def root(_: Any, a: Any) -> Any:
    return lanewise(a, (a,), _named("sqrt"))


@instruction
def magnitude(_: Any, a: Any) -> Any:
    return lanewise(a, (a,), _named("fabs"))


@instruction
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, (a, b), args[1:]))

    return (a if isinstance(a, VectorKind) else b)(mask, a, b), emit


@instruction
def splat(_: Any, value: Any, scalar: Any, lanes: Any) -> Any:
    """`value`, converted to the type `scalar`, in each of `lanes` lanes."""
    vector = VectorKind(scalar.dtype, lanes.literal_value)
    return vector(scalar.dtype, scalar, lanes), lambda c, b, s, a: broadcast(b, a[0], vector.lanes)


@instruction
def zeros_like(_: Any, v: Any) -> Any:
    return v(v), lambda context, builder, sig, args: args[0].type(None)


@instruction
def iota(_: Any, lanes: Any) -> Any:
    """Lane i holds i."""
    values = ir.VectorType(I32, lanes.literal_value)(list(range(lanes.literal_value)))
    return VectorKind(types.int32, lanes.literal_value)(lanes), lambda *_: values


@instruction
def convert(_: Any, v: Any, scalar: Any) -> Any:
    """The nearest value of another type, but not from float to integer."""
    result = VectorKind(scalar.dtype, v.lanes)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if v.scalar == types.boolean:
            cast = builder.zext
        elif isinstance(result.scalar, types.Integer):
            cast = builder.sext if result.scalar.bitwidth > v.scalar.bitwidth else builder.trunc
        elif isinstance(v.scalar, types.Integer):
            cast = builder.sitofp
        else:
            cast = builder.fpext if result.scalar.bitwidth > v.scalar.bitwidth else builder.fptrunc
        return args[0] if result == v else cast(args[0], context.get_value_type(result))

    return result(v, scalar), emit


@instruction
def reinterpret(_: Any, v: Any, scalar: Any) -> Any:
    """The same bits as lanes of another type."""
    result = VectorKind(scalar.dtype, v.lanes * v.scalar.bitwidth // scalar.dtype.bitwidth)
    return result(v, scalar), lambda c, b, s, a: b.bitcast(a[0], c.get_value_type(result))


@instruction
def swap(_: Any, v: Any, distance: Any) -> Any:
    """Lane i takes the value of lane i ^ distance."""
    lanes = [i ^ distance.literal_value for i in range(v.lanes)]
    return v(v, distance), lambda context, builder, sig, args: shuffle(builder, args[0], lanes)


@instruction
def part(_: Any, v: Any, number: Any, lanes: Any) -> Any:
    """One of the parts of `lanes` lanes that make up `v`."""
    size, first = lanes.literal_value, number.literal_value * lanes.literal_value
    typed = VectorKind(v.scalar, size)(v, number, lanes)
    return typed, lambda c, builder, s, a: shuffle(builder, a[0], range(first, first + size))


def add(builder: Any, a: Any, b: Any) -> Any:
    return (builder.fadd if _is_float(a) else builder.add)(a, b)


def fold(builder: Any, v: Any, combine: Callable[..., Any], n_rows: int, width: int = 1) -> Any:
    """Emit `v` as `n_rows` rows, each combined half with half until it is `width` lanes long."""
    while (half := v.type.count // n_rows // 2) >= width:
        firsts = [2 * half * row + i for row in range(n_rows) for i in range(half)]
        v = combine(
            builder, shuffle(builder, v, firsts), shuffle(builder, v, [i + half for i in firsts])
        )
    return v


def _to_scalar(v: Any, combine: Callable[..., Any]) -> Any:
    return v.scalar(v), lambda c, b, s, a: b.extract_element(fold(b, a[0], combine, 1), I32(0))


@instruction
def total(_: Any, v: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    return _to_scalar(v, add)


@instruction
def largest(_: Any, v: Any) -> Any:
    return _to_scalar(v, choose(">"))


@instruction
def smallest(_: Any, v: Any) -> Any:
    return _to_scalar(v, choose("<"))


@instruction
def lane(_: Any, v: Any, i: Any) -> Any:
    return v.scalar(v, types.int64), lambda c, builder, sig, args: builder.extract_element(*args)


@instruction
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i."""
    word = ir.IntType(mask.lanes)
    return types.int64(mask), lambda c, b, s, args: b.zext(b.bitcast(args[0], word), I64)


@instruction
def lowest_bit(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda c, builder, sig, args: builder.cttz(args[0], I1(1))


@instruction
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda c, builder, sig, args: builder.ctpop(args[0])


def vector_pointer(context: Any, builder: Any, view: Any, at: Any, vector: Any) -> Any:
    """Emit the address of a vector at `view[at]`; under bounds checking, test both its ends."""
    element(context, builder, view, builder.add(at, I64(vector.count - 1)))
    return builder.bitcast(element(context, builder, view, at), vector.as_pointer())


def _load(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    vector = context.get_value_type(sig.return_type)
    return builder.load(vector_pointer(context, builder, args[0], args[1], vector), align=1)


@instruction
def load(_: Any, view: Any, at: Any, lanes: Any) -> Any:
    return VectorKind(view.dtype, lanes.literal_value)(view, types.int64, lanes), _load


@instruction
def load_tile(_: Any, view: Any, at: Any) -> Any:
    """As many bytes as PANEL float32 values take."""
    result = VectorKind(view.dtype, PANEL * 32 // view.dtype.bitwidth)
    return result(view, types.int64), _load


@instruction
def store(_: Any, view: Any, at: Any, v: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        pointer = vector_pointer(context, builder, args[0], args[1], args[2].type)
        builder.store(args[2], pointer, align=1)

    return (types.void(view, types.int64, v), emit) if view.dtype == v.scalar else None


def hide(builder: Any, word: Any) -> Any:
    """Emit the same integer or pointer, in a way that LLVM cannot see through."""
    return builder.asm(ir.FunctionType(word.type, [word.type]), "", "=r,0", [word], False)
