"""Sixteen numbers as one value, so that vector code reads as ordinary Python.

`+`, `-`, `*`, `/` and the bit operators work lane by lane, and a plain number stands for sixteen copies of itself.
LLVM maps all of this onto the registers there are. What differs by processor is in `products`.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import models, register_model

from knnstore.kernels.language.compiler import intrinsic
from knnstore.kernels.language.memory import call_llvm, define_operator
from knnstore.kernels.language.processors import PATH

LANES = 16
ROUNDER = 1.5 * 2**23  # adding this leaves a float32's nearest integer in its low bits
ONE_REGISTER = PATH == "avx512"  # holds all the lanes
ALL_LANES = (1 << LANES) - 1
first_set: Any = trailing_zeros

_LEAST_PAGE = 4096  # bytes
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_ELEMENTS = {
    types.uint8: _I8,
    types.int16: _I16,
    types.int32: _I32,
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}


class _LanesType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"{element} x {LANES}")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.element], LANES)

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)

    @property
    def suffix(self) -> str:
        return f"v{LANES}{'f' if self.is_float else 'i'}{self.element.bitwidth}"


register_model(_LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, lanes.llvm))
INTS, _FLOATS, _DOUBLES = (_LanesType(element) for element in (types.int32, types.float32, types.float64))
IntLanes = Annotated[Any, INTS]
FourIntLanes = Annotated[Any, types.UniTuple(INTS, 4)]
FloatLanes = Annotated[Any, _FLOATS]
DoubleLanes = Annotated[Any, _DOUBLES]


def pick(builder: Any, first: Any, second: Any, positions: Any) -> Any:
    positions = list(positions)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(positions))(positions))


def join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [pick(builder, left, right, range(2 * left.type.count)) for left, right in pairs]
    return parts[0]


def spread(builder: Any, scalar: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, _I32(0))
    return pick(builder, single, single, [0] * count)


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _LanesType)), None)


def _as_lanes(context: Any, builder: Any, lanes: _LanesType, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == lanes else spread(builder, context.cast(builder, value, kind, lanes.element))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_arithmetic(name: str, for_ints: str, for_floats: str = "") -> None:
    def signature_for(left: Any, right: Any) -> Any:
        lanes = _lanes_among(left, right)
        return lanes(left, right) if lanes else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = signature.return_type
        instruction = getattr(builder, for_floats if lanes.is_float else for_ints)
        return instruction(*_as_lanes(context, builder, lanes, signature.args, args))

    functions = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    define_operator(functions, signature_for)
    for function in functions:
        for kinds in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
            lower_builtin(function, *kinds)(emit)


_define_arithmetic("add", "add", "fadd")
_define_arithmetic("sub", "sub", "fsub")
_define_arithmetic("mul", "mul", "fmul")
_define_arithmetic("truediv", "sdiv", "fdiv")
_define_arithmetic("and", "and_")
_define_arithmetic("or", "or_")
_define_arithmetic("xor", "xor")
_define_arithmetic("lshift", "shl")
_define_arithmetic("rshift", "lshr")


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of `emit(builder, lanes, *args)`, where `lanes` is the type of its vector arguments.

    `result` is a type, or a function of the argument types. Numbers are spread into lanes unless a pointer comes first.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lanes = _lanes_among(*signature.args, signature.return_type)
            if not isinstance(signature.args[0], types.CPointer):
                args = _as_lanes(context, builder, lanes, signature.args, args)
            return emit(builder, lanes, *args)

        def typed(typing: Any, *kinds: Any) -> Any:
            return (result if isinstance(result, types.Type) else result(*kinds))(*kinds), generate

        parameters = list(inspect.signature(emit).parameters.values())
        typed.__signature__ = inspect.Signature(parameters[1:])  # type: ignore[attr-defined]
        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typed)

    return define


def _element_of(lanes: _LanesType) -> Any:
    return lanes.element


def read(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


# Making lanes, and moving them to and from memory. No address needs to be aligned.

int_lanes, float_lanes, double_lanes = (
    operation(kind)(lambda builder, lanes, number: number) for kind in (INTS, _FLOATS, _DOUBLES)
)


@operation(lambda pointer: _LanesType(pointer.dtype))
def load(builder: Any, lanes: Any, pointer: Any) -> Any:
    return read(builder, pointer, lanes.llvm)


@operation(lambda pointer, count: _LanesType(pointer.dtype))
def load_first(builder: Any, lanes: Any, pointer: Any, count: Any) -> Any:
    """The first `count` values, then zeros. No page past them is touched: it may lie past a file's end."""
    count = builder.trunc(count, _I32)
    wanted, zeros = builder.icmp_signed("<", INTS.llvm(list(range(LANES))), spread(builder, count)), lanes.llvm(None)

    def masked() -> Any:
        return call_llvm(builder, f"llvm.masked.load.{lanes.suffix}.p0", lanes.llvm, pointer, _I32(1), wanted, zeros)

    if PATH == "avx512":
        return masked()
    # Elsewhere a masked load can cost as much as a short row, so all lanes are read if they lie on one page.
    offset = builder.and_(builder.ptrtoint(pointer, _I32), _I32(_LEAST_PAGE - 1))
    fits = builder.icmp_signed("<=", offset, _I32(_LEAST_PAGE - LANES * lanes.element.bitwidth // 8))
    fits = builder.and_(fits, builder.icmp_signed(">", count, _I32(0)))
    fits = builder.or_(fits, builder.icmp_signed(">=", count, _I32(LANES)))  # so a constant LANES leaves a plain load
    result = cgutils.alloca_once(builder, lanes.llvm)
    with builder.if_else(fits, likely=True) as (safe, risky):
        with safe:
            builder.store(builder.select(wanted, read(builder, pointer, lanes.llvm), zeros), result)
        with risky:
            builder.store(masked(), result)
    return builder.load(result)


@operation(_FLOATS)
def load_bytes(builder: Any, lanes: Any, pointer: Any) -> Any:
    """Sixteen unsigned bytes, as floats."""
    return builder.sitofp(builder.zext(read(builder, pointer, ir.VectorType(_I8, LANES)), INTS.llvm), _FLOATS.llvm)


@operation(types.none)
def store(builder: Any, lanes: Any, pointer: Any, values: Any) -> None:
    write(builder, pointer, values)


@operation(types.none)
def store_low_bytes(builder: Any, lanes: Any, pointer: Any, values: Any) -> None:
    write(builder, pointer, builder.trunc(values, ir.VectorType(_I8, LANES)))


@operation(types.none)
def store_low_shorts(builder: Any, lanes: Any, pointer: Any, values: Any) -> None:
    write(builder, pointer, builder.trunc(values, ir.VectorType(_I16, LANES)))


@operation(INTS)
def repeat_word(builder: Any, lanes: Any, pointer: Any) -> Any:
    """The four bytes at `pointer`, in every lane."""
    return spread(builder, read(builder, pointer, _I32))


@intrinsic
def load_columns(typing: Any, pointer: Any, stride: Any) -> Any:
    """The first four words of sixteen rows that lie `stride` words apart, as four vectors: one for each word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [
            read(builder, builder.gep(args[0], [builder.mul(args[1], _I64(row))]), ir.VectorType(_I32, 4))
            for row in range(LANES)
        ]
        # Rows four apart share a vector, so that no word has to leave its quarter.
        a, b, c, d = (join(builder, rows[first::4]) for first in range(4))

        def woven(two: Any, pattern: tuple[int, ...]) -> Any:
            return pick(builder, two[0], two[1], (start + place for start in range(0, LANES, 4) for place in pattern))

        pairs = [[woven(two, pattern) for two in ((a, b), (c, d))] for pattern in ((0, 16, 1, 17), (2, 18, 3, 19))]
        columns = [woven(two, pattern) for two in pairs for pattern in ((0, 1, 16, 17), (2, 3, 18, 19))]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(INTS, 4)(pointer, types.int64), emit


# Conversions.


@operation(_FLOATS)
def to_floats(builder: Any, lanes: Any, values: Any) -> Any:
    return (builder.fptrunc if lanes.is_float else builder.sitofp)(values, _FLOATS.llvm)


@operation(_DOUBLES)
def to_doubles(builder: Any, lanes: Any, values: Any) -> Any:
    return (builder.fpext if lanes.is_float else builder.sitofp)(values, _DOUBLES.llvm)


@operation(INTS)
def to_ints(builder: Any, lanes: Any, values: Any) -> Any:
    """Floats lose their fraction, and bytes count as signed."""
    return (builder.fptosi if lanes.is_float else builder.sext)(values, INTS.llvm)


@operation(lambda values: INTS if values.is_float else _FLOATS)
def same_bits(builder: Any, lanes: Any, values: Any) -> Any:
    """Floats as the integers that have their bits, and back."""
    return builder.bitcast(values, (INTS if lanes.is_float else _FLOATS).llvm)


@operation(_lanes_among)
def shift_in(builder: Any, lanes: Any, before: Any, values: Any) -> Any:
    """The last lane of `before`, then all but the last of `values`."""
    return pick(builder, before, values, range(LANES - 1, 2 * LANES - 1))


# Arithmetic.


@operation(_lanes_among)
def multiply_add(builder: Any, lanes: Any, left: Any, right: Any, addend: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.{lanes.suffix}", lanes.llvm, left, right, addend)


@operation(_lanes_among)
def magnitude(builder: Any, lanes: Any, values: Any) -> Any:
    return call_llvm(builder, f"llvm.fabs.{lanes.suffix}", lanes.llvm, values)


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _greater(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


minimum = operation(_lanes_among)(lambda builder, lanes, left, right: _lesser(builder, left, right))
maximum = operation(_lanes_among)(lambda builder, lanes, left, right: _greater(builder, left, right))


def _fold(builder: Any, values: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine halves until one lane is left: the same order of operations on every processor."""
    while (half := values.type.count // 2) > 0:
        values = combine(*(pick(builder, values, values, range(start, start + half)) for start in (0, half)))
    return builder.extract_element(values, _I32(0))


@operation(_element_of)
def total(builder: Any, lanes: Any, values: Any) -> Any:
    return _fold(builder, values, builder.fadd if lanes.is_float else builder.add)


@operation(_element_of)
def least(builder: Any, lanes: Any, values: Any) -> Any:
    return _fold(builder, values, lambda left, right: _lesser(builder, left, right))


@operation(_element_of)
def greatest(builder: Any, lanes: Any, values: Any) -> Any:
    return _fold(builder, values, lambda left, right: _greater(builder, left, right))


# Comparisons. A mask is an integer with bit i set for lane i.


@intrinsic
def bits_set(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


def _mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, _I16), _I64)


@operation(types.int64)
def at_most(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
    return _mask(builder, builder.fcmp_ordered("<=", left, right))


@operation(types.int64)
def equal(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
    return _mask(builder, builder.icmp_signed("==", left, right))


@operation(INTS)
def one_if_at_most(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
    return builder.zext(builder.fcmp_ordered("<=", left, right), INTS.llvm)
