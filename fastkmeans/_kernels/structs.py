"""Kernel arguments: named arrays and numbers that Python fills and kernels read through a pointer.

Tuples of NumPy arrays would be unboxed and reference-counted at each call, and would make a new
signature for each dtype and flag. A `Struct` is one pointer of one type, so a kernel compiles
once, and a launch costs the same however many buffers it uses.

In a kernel an array field is a view: `view[i]`, `view[i, j]` and `len(view)`, with no negative
indices or slices. `NUMBA_BOUNDSCHECK=1` checks these and the vector loads and stores.
"""

import ctypes
import inspect
import operator
import struct
from typing import Annotated, Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from .buffers import address_of
from .target import BOUNDS_CHECKED

I64 = ir.IntType(64)


class View(types.Type):
    """A C-contiguous array as its address and shape."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"View({dtype}, {ndim})")


class StructType(types.Type):
    """A pointer to 64-bit slots; `fields` maps a name to its first slot and its type."""

    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields = fields
        super().__init__(name)


Bytes = Annotated[np.ndarray, np.uint8, 1]
Bytes2 = Annotated[np.ndarray, np.uint8, 2]
Ints = Annotated[np.ndarray, np.int32, 1]
Ints2 = Annotated[np.ndarray, np.int32, 2]
Ints3 = Annotated[np.ndarray, np.int32, 3]
Longs = Annotated[np.ndarray, np.int64, 1]
Longs2 = Annotated[np.ndarray, np.int64, 2]
Floats = Annotated[np.ndarray, np.float32, 1]
Floats2 = Annotated[np.ndarray, np.float32, 2]
Floats3 = Annotated[np.ndarray, np.float32, 3]
Doubles = Annotated[np.ndarray, np.float64, 1]
Doubles2 = Annotated[np.ndarray, np.float64, 2]
Doubles3 = Annotated[np.ndarray, np.float64, 3]


def numba_type(annotation: Any) -> Any:
    if hasattr(annotation, "__metadata__"):
        dtype, ndim = annotation.__metadata__
        return View(from_dtype(np.dtype(dtype)), ndim)
    if issubclass(annotation, Struct):
        return annotation._type
    return {int: types.int64, bool: types.int64, float: types.float64}[annotation]


class _Field:
    """Writes its slots when it is set. Having no `__get__`, it is read as a plain attribute."""

    def __init__(self, name: str, slot: int, code: str) -> None:
        self.name, self.offset, self.write = name, 8 * slot, struct.Struct(code).pack_into
        self.size = len(code)

    def __set__(self, owner: Struct, value: Any) -> None:
        self.write(owner._slots, self.offset, value)
        owner.__dict__[self.name] = value


class _StructField(_Field):
    def __set__(self, owner: Struct, value: Any) -> None:
        self.write(owner._slots, self.offset, value.pointer)
        owner.__dict__[self.name] = value


class _ArrayField(_Field):
    def __init__(self, name: str, slot: int, dtype: Any, ndim: int) -> None:
        super().__init__(name, slot, "q" * (ndim + 1))
        self.dtype = np.dtype(dtype)

    def __set__(self, owner: Struct, value: Any) -> None:
        state = owner.__dict__
        if state.get(self.name) is not value:
            if value.dtype != self.dtype or not value.flags.c_contiguous:
                raise TypeError(f"{self.name} must be C-contiguous {self.dtype}")
            self.write(owner._slots, self.offset, address_of(value), *value.shape)
            state[self.name] = value  # keeps the buffer alive


def _field(name: str, slot: int, annotation: Any) -> _Field:
    if hasattr(annotation, "__metadata__"):
        return _ArrayField(name, slot, *annotation.__metadata__)
    if issubclass(annotation, Struct):
        return _StructField(name, slot, "q")
    return _Field(name, slot, "d" if annotation is float else "q")


class Struct:
    """Declare fields as annotations. A field that was never set is zero, or an empty view."""

    _type: ClassVar[StructType] = StructType("Struct", {})
    _Slots: ClassVar[Any] = ctypes.c_int64 * 0

    def __init_subclass__(cls) -> None:
        fields, size = dict(cls._type.fields), cls._Slots._length_
        for name, annotation in inspect.get_annotations(cls).items():
            setattr(cls, name, field := _field(name, size, annotation))
            fields[name], size = (size, numba_type(annotation)), size + field.size
        cls._type, cls._Slots = StructType(cls.__name__, fields), ctypes.c_int64 * size

    def __init__(self, **fields: Any) -> None:
        assert fields.keys() <= self._type.fields.keys()
        self._slots = self._Slots()
        self.pointer = ctypes.addressof(self._slots)
        for name, value in fields.items():
            setattr(self, name, value)

    def __reduce__(self) -> Any:
        raise TypeError("a Struct holds addresses of this process and cannot be copied")


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@register_model(View)
class _ViewModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: View) -> None:
        pointer = manager.lookup(kind.dtype).get_data_type().as_pointer()
        super().__init__(manager, kind, ir.LiteralStructType([pointer] + [I64] * kind.ndim))


@infer_getattr
class _StructFields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return kind.fields[name][1] if name in kind.fields else None


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, kind: StructType, pointer: Any, name: str) -> Any:
    slot, field = kind.fields[name]
    model = context.get_value_type(field)
    values = []
    for at, part in enumerate(model.elements if isinstance(field, View) else [model], slot):
        values.append(
            builder.load(builder.bitcast(builder.gep(pointer, [I64(at)]), part.as_pointer()))
        )
        values[-1].set_metadata("invariant.load", builder.module.add_metadata([]))
    return cgutils.make_anonymous_struct(builder, values) if isinstance(field, View) else values[0]


def element(context: Any, builder: Any, view: Any, index: Any, stride: Any = None) -> Any:
    """Emit the address of `view[index]`."""
    if BOUNDS_CHECKED:
        outside = builder.icmp_unsigned(">=", index, builder.extract_value(view, 1))
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    offset = index if stride is None else builder.mul(index, stride)
    return builder.gep(builder.extract_value(view, 0), [offset], inbounds=True)


def _locate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """Emit `view[index]` or `view[i, j]`: a smaller view, or the address of a number."""
    (kind, index_kind), (view, index) = sig.args[:2], args[:2]
    steps = [(index, index_kind)]
    if isinstance(index_kind, types.BaseTuple):
        steps = list(zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True))
    for ndim, (step, step_kind) in zip(range(kind.ndim, 0, -1), steps, strict=False):
        step = context.cast(builder, step, step_kind, types.int64)
        if ndim == 1:
            return element(context, builder, view, step)
        shape = [builder.extract_value(view, axis) for axis in range(2, ndim + 1)]
        start = element(context, builder, view, step, builder.mul(*[*shape, I64(1)][:2]))
        view = cgutils.make_anonymous_struct(builder, [start, *shape])
    return view


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(view: Any, index: Any) -> Any:
        if not isinstance(view, View):
            return None
        ndim = view.ndim - (len(index) if isinstance(index, types.BaseTuple) else 1)
        return View(view.dtype, ndim) if ndim else view.dtype

    return typer


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    return lambda view, index, value: types.none if isinstance(view, View) else None


@type_callable(len)
def _type_len(context: Any) -> Any:
    return lambda view: types.int64 if isinstance(view, View) else None


@lower_builtin(operator.getitem, View, types.Any)
def _getitem(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    place = _locate(context, builder, sig, args)
    return place if isinstance(sig.return_type, View) else builder.load(place)


@lower_builtin(operator.setitem, View, types.Any, types.Any)
def _setitem(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    value = context.cast(builder, args[2], sig.args[2], sig.args[0].dtype)
    builder.store(value, _locate(context, builder, sig, args))
    return context.get_dummy_value()


@lower_builtin(len, View)
def _len(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)
