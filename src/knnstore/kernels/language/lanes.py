"""Sixteen numbers as one value, so that vector code reads as ordinary Python.

`+`, `-`, `*` and the bit operators work lane by lane, and a plain number stands for sixteen copies of itself.
Only the integer dot products differ by processor; LLVM maps the rest onto the registers there are.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import binding, ir
from numba import types
from numba.core.imputils import lower_builtin
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import models, register_model

from knnstore.kernels.language.compiler import PATH, intrinsic
from knnstore.kernels.language.memory import call_llvm, define_operator

LANES = 16
ROUNDER = 1.5 * 2**23  # adding this leaves a float32's nearest integer in its low bits
ALL_LANES = (1 << LANES) - 1
first_set: Any = trailing_zeros

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_ELEMENTS = {types.int16: _I16, types.int32: _I32, types.float32: ir.FloatType(), types.float64: ir.DoubleType()}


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
_INTS, _FLOATS, _DOUBLES = (_LanesType(element) for element in (types.int32, types.float32, types.float64))
IntLanes = Annotated[Any, _INTS]
FloatLanes = Annotated[Any, _FLOATS]
DoubleLanes = Annotated[Any, _DOUBLES]


def _pick(builder: Any, first: Any, second: Any, positions: Any) -> Any:
    positions = list(positions)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(positions))(positions))


def _spread(builder: Any, scalar: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, _I32(0))
    return _pick(builder, single, single, [0] * count)


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _LanesType)), None)


def _as_lanes(context: Any, builder: Any, lanes: _LanesType, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == lanes else _spread(builder, context.cast(builder, value, kind, lanes.element))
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
_define_arithmetic("and", "and_")
_define_arithmetic("lshift", "shl")
_define_arithmetic("rshift", "lshr")


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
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


def _read(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


# Making lanes, and moving them to and from memory. No address needs to be aligned.

int_lanes, float_lanes, double_lanes = (
    _operation(kind)(lambda builder, lanes, number: number) for kind in (_INTS, _FLOATS, _DOUBLES)
)


@_operation(lambda pointer: _LanesType(pointer.dtype))
def load(builder: Any, lanes: Any, pointer: Any) -> Any:
    return _read(builder, pointer, lanes.llvm)


@_operation(lambda pointer, count: _LanesType(pointer.dtype))
def load_first(builder: Any, lanes: Any, pointer: Any, count: Any) -> Any:
    """The first `count` values, then zeros. Memory past them is not touched: it may lie past a file's end."""
    wanted = builder.icmp_signed("<", _INTS.llvm(list(range(LANES))), _spread(builder, builder.trunc(count, _I32)))
    name = f"llvm.masked.load.{lanes.suffix}.p0"
    return call_llvm(builder, name, lanes.llvm, pointer, _I32(1), wanted, lanes.llvm(None))


@_operation(types.none)
def store(builder: Any, lanes: Any, pointer: Any, values: Any) -> None:
    _write(builder, pointer, values)


@_operation(types.none)
def store_low_bytes(builder: Any, lanes: Any, pointer: Any, values: Any) -> None:
    _write(builder, pointer, builder.trunc(values, ir.VectorType(_I8, LANES)))


@_operation(types.none)
def store_low_shorts(builder: Any, lanes: Any, pointer: Any, values: Any) -> None:
    _write(builder, pointer, builder.trunc(values, ir.VectorType(_I16, LANES)))


@_operation(_INTS)
def repeat_word(builder: Any, lanes: Any, pointer: Any) -> Any:
    """The four bytes at `pointer`, in every lane."""
    return _spread(builder, _read(builder, pointer, _I32))


# Conversions.


@_operation(_FLOATS)
def to_floats(builder: Any, lanes: Any, values: Any) -> Any:
    return (builder.fptrunc if lanes.is_float else builder.sitofp)(values, _FLOATS.llvm)


@_operation(_DOUBLES)
def to_doubles(builder: Any, lanes: Any, values: Any) -> Any:
    return builder.fpext(values, _DOUBLES.llvm)


@_operation(_INTS)
def to_ints(builder: Any, lanes: Any, values: Any) -> Any:
    """Floats lose their fraction."""
    return (builder.fptosi if lanes.is_float else builder.sext)(values, _INTS.llvm)


@_operation(lambda values: _INTS if values.is_float else _FLOATS)
def same_bits(builder: Any, lanes: Any, values: Any) -> Any:
    """Floats as the integers that have their bits, and back."""
    return builder.bitcast(values, (_INTS if lanes.is_float else _FLOATS).llvm)


# Arithmetic.


@_operation(_lanes_among)
def multiply_add(builder: Any, lanes: Any, left: Any, right: Any, addend: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.{lanes.suffix}", lanes.llvm, left, right, addend)


@_operation(_lanes_among)
def magnitude(builder: Any, lanes: Any, values: Any) -> Any:
    return call_llvm(builder, f"llvm.fabs.{lanes.suffix}", lanes.llvm, values)


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _greater(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


minimum = _operation(_lanes_among)(lambda builder, lanes, left, right: _lesser(builder, left, right))
maximum = _operation(_lanes_among)(lambda builder, lanes, left, right: _greater(builder, left, right))


def _fold(builder: Any, values: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine halves until one lane is left: the same order of operations on every processor."""
    while (half := values.type.count // 2) > 0:
        values = combine(*(_pick(builder, values, values, range(start, start + half)) for start in (0, half)))
    return builder.extract_element(values, _I32(0))


@_operation(_element_of)
def total(builder: Any, lanes: Any, values: Any) -> Any:
    return _fold(builder, values, builder.fadd if lanes.is_float else builder.add)


@_operation(_element_of)
def least(builder: Any, lanes: Any, values: Any) -> Any:
    return _fold(builder, values, lambda left, right: _lesser(builder, left, right))


@_operation(_element_of)
def greatest(builder: Any, lanes: Any, values: Any) -> Any:
    return _fold(builder, values, lambda left, right: _greater(builder, left, right))


# Comparisons. A mask is an integer with bit i set for lane i.


@intrinsic
def bits_set(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


def _mask(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, _I16), _I64)


@_operation(types.int64)
def at_most(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
    return _mask(builder, builder.fcmp_ordered("<=", left, right))


@_operation(types.int64)
def equal(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
    return _mask(builder, builder.icmp_signed("==", left, right))


@_operation(_INTS)
def one_if_at_most(builder: Any, lanes: Any, left: Any, right: Any) -> Any:
    return builder.zext(builder.fcmp_ordered("<=", left, right), _INTS.llvm)


# Integer dot products. The final sums of `dot4` must fit in 16 bits: AVX2 then needs no widening inside the loop,
# because sums that wrap on the way still end right. All three paths give the same integers.

_WORDS = ir.VectorType(_I16, 2 * LANES)
_VNNI_OPERAND = _INTS.llvm if binding.llvm_version_info < (22,) else ir.VectorType(_I8, 4 * LANES)


def _pair_sums(builder: Any, left: Any, right: Any, result: Any, avx2_name: str, left_is_signed: bool) -> Any:
    """Multiply neighbouring half-width integers, and add each pair into one element of `result`."""
    count, bits = result.count, result.element.width // 2
    if PATH == "portable":
        left, right, shift = builder.bitcast(left, result), builder.bitcast(right, result), result([bits] * count)
        lower_left = builder.ashr if left_is_signed else builder.lshr
        low = builder.mul(lower_left(builder.shl(left, shift), shift), builder.ashr(builder.shl(right, shift), shift))
        return builder.add(low, builder.mul(lower_left(left, shift), builder.ashr(right, shift)))
    sides = [builder.bitcast(side, ir.VectorType(ir.IntType(bits), 2 * count)) for side in (left, right)]
    halves = []
    for start in 0, count:
        operands = (_pick(builder, side, side, range(start, start + count)) for side in sides)
        halves.append(call_llvm(builder, avx2_name, ir.VectorType(result.element, count // 2), *operands))
    return _pick(builder, halves[0], halves[1], range(count))


@_operation(_INTS)
def dot2(builder: Any, lanes: Any, sums: Any, left: Any, right: Any) -> Any:
    """To each lane's running sum, add its two signed 16-bit halves of `left` times those of `right`."""
    return builder.add(sums, _pair_sums(builder, left, right, lanes.llvm, "llvm.x86.avx2.pmadd.wd", True))


@_operation(_INTS)
def dot4(builder: Any, lanes: Any, sums: Any, nibbles: Any, signed: Any) -> Any:
    """To each lane's running sum, add its four bytes of `nibbles` (0 to 15) times its four signed bytes."""
    if PATH == "avx512":
        operands = (builder.bitcast(side, _VNNI_OPERAND) for side in (nibbles, signed))
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", lanes.llvm, sums, *operands)
    pair_sums = _pair_sums(builder, nibbles, signed, _WORDS, "llvm.x86.avx2.pmadd.ub.sw", False)
    return builder.bitcast(builder.add(builder.bitcast(sums, _WORDS), pair_sums), lanes.llvm)


@_operation(_INTS)
def dot4_total(builder: Any, lanes: Any, sums: Any, offset: Any) -> Any:
    """The value of running sums that started at zero, plus `offset`."""
    if PATH == "avx512":
        return builder.add(sums, offset)
    sixteen = _spread(builder, _I32(16))
    return builder.ashr(builder.add(sums, builder.shl(builder.add(sums, offset), sixteen)), sixteen)


@_operation(_INTS)
def dot4_merge(builder: Any, lanes: Any, sums: Any, more_sums: Any) -> Any:
    if PATH == "avx512":
        return builder.add(sums, more_sums)
    return builder.bitcast(builder.add(builder.bitcast(sums, _WORDS), builder.bitcast(more_sums, _WORDS)), lanes.llvm)
