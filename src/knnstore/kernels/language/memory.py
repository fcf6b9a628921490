"""Typed pointers and structs: how kernels see arrays and mapped files.

A pointer is indexed like an array, and `pointer + n` moves it by n elements. Nothing is bounds-checked.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import NativeValue, models, register_model, unbox

from knnstore.kernels.language.compiler import inline, intrinsic, numba_type
from knnstore.kernels.language.processors import IS_AMD

CACHE_LINE = 64
_SLOT_BYTES = 8
_NUMBERS = frozenset((int, float, bool))
_BYTE_POINTER = ir.IntType(8).as_pointer()


class Pointer(types.CPointer):
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"pointer to {dtype}"


register_model(Pointer)(models.PointerModel)

Bytes = Annotated[Any, Pointer(types.uint8)]
Shorts = Annotated[Any, Pointer(types.int16)]
Ints = Annotated[Any, Pointer(types.int32)]
Longs = Annotated[Any, Pointer(types.int64)]
Floats = Annotated[Any, Pointer(types.float32)]
Doubles = Annotated[Any, Pointer(types.float64)]
Float = Annotated[float, types.float32]


def _first_field(instance: Any, builder: Any) -> Any:
    """The pointer that follows a Python object's header."""
    field = builder.gep(builder.bitcast(instance, _BYTE_POINTER), [cgutils.intp_t(object.__basicsize__)])
    return builder.load(builder.bitcast(field, _BYTE_POINTER.as_pointer()))


@unbox(Pointer)
def _pointer_into_array(pointer: Pointer, array: Any, c: Any) -> NativeValue:
    """Only NumPy arrays are passed, whose first field is the address of their data."""
    return NativeValue(c.builder.bitcast(_first_field(array, c.builder), c.context.get_value_type(pointer)))


class _BytesObject(Pointer):
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = "bytes object"


register_model(_BytesObject)(models.PointerModel)
BytesObject = Annotated[Any, _BytesObject(types.uint8)]  # a kernel's argument; `as_bytes` makes a pointer of it


@unbox(_BytesObject)
def _pointer_into_bytes(pointer: Pointer, content: Any, c: Any) -> NativeValue:
    return NativeValue(c.pyapi.bytes_as_string(content))


def _reinterpret_as(annotation: Any) -> Any:
    """An intrinsic that views an address, or another pointer, as a pointer of this type."""
    target = numba_type(annotation)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.inttoptr if isinstance(signature.args[0], types.Integer) else builder.bitcast
        return convert(args[0], context.get_value_type(target))

    def reinterpret(typing: Any, source: Any) -> Any:
        return target(source), emit

    return intrinsic(reinterpret)


as_bytes, as_shorts, as_ints, as_longs = map(_reinterpret_as, (Bytes, Shorts, Ints, Longs))
as_floats, as_doubles = map(_reinterpret_as, (Floats, Doubles))


class _StructType(types.Type):
    """A pointer to a Struct's slots. It is known by name alone, so that Numba's cache can pickle it."""

    @property
    def fields(self) -> dict[str, Any]:
        return _FIELDS[self.name]


_FIELDS: dict[str, dict[str, Any]] = {}
register_model(_StructType)(models.OpaqueModel)


class _Addressed:
    """Kernels read the address from the object's first field, which is quicker than by its name."""

    __slots__ = ("address",)
    address: int


class Struct(_Addressed):
    """Named values shared between Python and kernels. Subclasses declare fields as annotations.

    Every field takes one 8-byte slot, zero unless given. A struct keeps the arrays it points to alive.
    In a kernel, `struct + n` is the n-th struct of an array made by `array`.
    """

    numba_type: ClassVar[_StructType]
    _layout: ClassVar[np.dtype]
    _c_layout: ClassVar[Any]  # the same, and quicker to fill one of

    def __init_subclass__(cls) -> None:
        fields = {name: numba_type(annotation) for name, annotation in cls.__annotations__.items()}
        _FIELDS[cls.__qualname__] = fields
        for name in fields:
            setattr(cls, name, 0)
        cls.numba_type = _StructType(cls.__qualname__)
        formats = [{types.float32: "f4", types.float64: "f8"}.get(kind, "i8") for kind in fields.values()]
        size = len(fields) * _SLOT_BYTES
        offsets = list(range(0, size, _SLOT_BYTES))
        cls._layout = np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})
        cls._c_layout = _c_struct(dict(zip(fields, formats, strict=True)))

    def __init__(self, **values: Any) -> None:
        self._fill(self._c_layout(), values)

    def _fill(self, slots: Any, values: dict[str, Any]) -> None:
        self.__dict__.update(values)
        self._slots = slots
        for name, value in values.items():
            setattr(slots, name, value if type(value) in _NUMBERS else _slot_value(value))
        self.address = ctypes.addressof(slots)

    if TYPE_CHECKING:

        def __add__(self, count: int) -> Self: ...

    def replaced(self, **values: Any) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy._fill(self._c_layout.from_buffer_copy(self._slots), values)
        return copy

    def current(self, name: str) -> Any:
        """What a kernel last wrote to a field. The attribute keeps the value it was given."""
        return getattr(self._slots, name)

    @classmethod
    def array(cls, count: int, **columns: "np.ndarray | StructArray") -> "StructArray":
        """Each struct's pointer of a given name points to its own row, or struct, of the given array."""
        slots = np.zeros(count, cls._layout)
        for name, column in columns.items():
            rows = column.slots if isinstance(column, StructArray) else column
            slots[name] = addresses_of(rows)[:count]
        return StructArray(slots, columns)

    @classmethod
    def from_columns(cls, **columns: np.ndarray) -> "StructArray":
        """One struct for each element of these arrays, which hold its numbers and addresses."""
        slots = np.zeros(next(iter(columns.values())).shape, cls._layout)
        for name, values in columns.items():
            slots[name] = values
        return StructArray(slots, None)


class StructArray(_Addressed):
    def __init__(self, slots: np.ndarray, buffers: object) -> None:
        self.slots, self.buffers, self.address = slots, buffers, slots.ctypes.data


def _c_struct(formats: dict[str, str]) -> Any:
    members: list[Any] = []
    for name, kind in formats.items():
        members.append((name, np.ctypeslib.as_ctypes_type(kind)))
        if kind == "f4":
            members.append((f"{name} padding", ctypes.c_float))
    return type("Slots", (ctypes.Structure,), {"_fields_": members})


def _slot_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return value.item() if isinstance(value, np.generic) else value.address


@unbox(_StructType)
def _struct_address(struct: _StructType, instance: Any, c: Any) -> NativeValue:
    return NativeValue(c.pyapi.long_as_voidptr(_first_field(instance, c.builder)))


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:  # type: ignore[override]
        return struct.fields.get(name)


def _field(context: Any, builder: Any, struct: _StructType, base: Any, name: str) -> Any:
    slot = builder.gep(base, [cgutils.intp_t(list(struct.fields).index(name) * _SLOT_BYTES)])
    return builder.bitcast(slot, context.get_data_type(struct.fields[name]).as_pointer())


@lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, struct: _StructType, base: Any, name: str) -> Any:
    return context.unpack_value(builder, struct.fields[name], _field(context, builder, struct, base, name))


@lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    struct, given = signature.args
    value = context.cast(builder, args[1], given, struct.fields[name])
    context.pack_value(builder, struct.fields[name], value, _field(context, builder, struct, args[0], name))


def define_operator(functions: tuple[Any, ...], signature_for: Callable[[Any, Any], Any]) -> None:
    """Teach Numba a binary operator's types: `signature_for(left, right)` is None where it does not apply."""
    for function in functions:

        @infer_global(function)
        class _Typing(AbstractTemplate):
            def generic(self, args: Any, kws: Any) -> Any:
                return signature_for(*args) if len(args) == 2 else None


def _advance_signature(base: Any, count: Any) -> Any:
    applies = isinstance(base, Pointer | _StructType) and isinstance(count, types.Integer)
    return base(base, types.int64) if applies else None


def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    base, count = args
    if isinstance(struct := signature.args[0], _StructType):
        count = builder.mul(count, count.type(len(struct.fields) * _SLOT_BYTES))
    return builder.gep(base, [count])


define_operator((operator.add, operator.iadd), _advance_signature)
for _function in operator.add, operator.iadd:
    for _base in Pointer, _StructType:
        lower_builtin(_function, _base, types.int64)(_advance)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _prefetcher(locality: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for_reading, how_long, data_cache = (ir.IntType(32)(flag) for flag in (0, locality, 1))
        address = builder.bitcast(args[0], _BYTE_POINTER)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, how_long, data_cache)

    def start_loading(typing: Any, pointer: Any) -> Any:
        return types.none(pointer), emit

    return intrinsic(start_loading)


# These start loading one cache line, and never fault, whatever the address. AMD's processors gain from loading it
# into the first cache, and from being told that it is read only once. Those hints were not timed on others.
prefetch = _prefetcher(3 if IS_AMD else 2)
prefetch_once = _prefetcher(0 if IS_AMD else 2)


@intrinsic
def float_with_bits(typing: Any, bits: Any) -> Any:
    """The float32 whose bits are an integer's low 32."""
    return types.float32(types.int32), lambda context, builder, signature, args: builder.bitcast(*args, ir.FloatType())


@intrinsic
def same_address(typing: Any, first: Any, second: Any) -> Any:
    return types.boolean(first, second), lambda context, builder, signature, args: builder.icmp_unsigned("==", *args)


@inline
def prefetch_span(start: Bytes, size: int) -> None:
    for offset in range(0, size, CACHE_LINE):
        prefetch(start + offset)


def in_python(routine: Callable[[int], int]) -> Callable[[int], int]:
    """A routine of plain arithmetic, such as a size in a layout, for Python to call."""
    return routine.py_func  # type: ignore[attr-defined]


def addresses_of(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + np.arange(len(rows)) * rows.strides[0]


def aligned(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, with one spare line after them for loads that run past the end."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
