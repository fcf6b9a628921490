"""Integer dot products and table look-ups: the only code that differs by processor. All paths give the same integers.

The final sums of `dot4` must fit in 16 bits. AVX2 then needs no widening inside a loop, because sums that wrap on the
way still end right.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types

from knnstore.kernels.language import neon
from knnstore.kernels.language.lanes import INTS, LANES, join, operation, pick, read, spread, write
from knnstore.kernels.language.memory import call_llvm
from knnstore.kernels.language.processors import PATH

_I8, _I16, _I32 = (ir.IntType(bits) for bits in (8, 16, 32))
_BYTES, _HALF_WORDS = ir.VectorType(_I8, 4 * LANES), ir.VectorType(_I16, LANES)
_WORDS = ir.VectorType(_I16, 2 * LANES)
_VNNI_OPERAND = INTS.llvm if binding.llvm_version_info < (22,) else _BYTES
_ON_ARM = PATH in ("neon", "dotprod")
_SUMS_WHOLE_LANES = PATH in ("avx512", "dotprod")


def _pair_sums(builder: Any, left: Any, right: Any, result: Any, avx2_name: str, left_is_signed: bool) -> Any:
    """Multiply neighbouring half-width integers, and add each pair into one element of `result`."""
    count, bits = result.count, result.element.width // 2
    if PATH == "portable":
        left, right, shift = builder.bitcast(left, result), builder.bitcast(right, result), result([bits] * count)
        lower_left = builder.ashr if left_is_signed else builder.lshr
        low = builder.mul(lower_left(builder.shl(left, shift), shift), builder.ashr(builder.shl(right, shift), shift))
        return builder.add(low, builder.mul(lower_left(left, shift), builder.ashr(right, shift)))
    sides = [builder.bitcast(side, ir.VectorType(ir.IntType(bits), 2 * count)) for side in (left, right)]
    if _ON_ARM:
        return neon.pair_sums(builder, *sides)
    halves = []
    for start in 0, count:
        operands = (pick(builder, side, side, range(start, start + count)) for side in sides)
        halves.append(call_llvm(builder, avx2_name, ir.VectorType(result.element, count // 2), *operands))
    return pick(builder, halves[0], halves[1], range(count))


@operation(INTS)
def dot2(builder: Any, lanes: Any, sums: Any, left: Any, right: Any) -> Any:
    """To each lane's running sum, add its two signed 16-bit halves of `left` times those of `right`."""
    return builder.add(sums, _pair_sums(builder, left, right, lanes.llvm, "llvm.x86.avx2.pmadd.wd", True))


@operation(INTS)
def dot4(builder: Any, lanes: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """To each lane's running sum, add its four bytes of `unsigned` (0 to 127) times its four signed bytes."""
    if PATH == "avx512":
        operands = (builder.bitcast(side, _VNNI_OPERAND) for side in (unsigned, signed))
        return call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", lanes.llvm, sums, *operands)
    if PATH == "dotprod":
        return neon.add_dot_products(builder, sums, *(builder.bitcast(side, _BYTES) for side in (unsigned, signed)))
    pair_sums = _pair_sums(builder, unsigned, signed, _WORDS, "llvm.x86.avx2.pmadd.ub.sw", False)
    return builder.bitcast(builder.add(builder.bitcast(sums, _WORDS), pair_sums), lanes.llvm)


@operation(INTS)
def dot4_total(builder: Any, lanes: Any, sums: Any, offset: Any) -> Any:
    """The value of running sums that started at zero, plus `offset`."""
    if _SUMS_WHOLE_LANES:
        return builder.add(sums, offset)
    sixteen = spread(builder, _I32(16))
    return builder.ashr(builder.add(sums, builder.shl(builder.add(sums, offset), sixteen)), sixteen)


@operation(INTS)
def dot4_merge(builder: Any, lanes: Any, sums: Any, more_sums: Any) -> Any:
    if _SUMS_WHOLE_LANES:
        return builder.add(sums, more_sums)
    return builder.bitcast(builder.add(builder.bitcast(sums, _WORDS), builder.bitcast(more_sums, _WORDS)), lanes.llvm)


# Signs times codes, by table. One table serves four coordinates: its entry n stands for the sum of their codes, each
# negated where n lacks that bit. Entries are signed bytes, and are added up as bytes, which may wrap on the way.

LARGEST_CODE = 122
TABLE_STEP, TABLE_OFFSET = 32, 0.25  # a sum is about the step times its entry, plus the offset for each coordinate
TABLE_VARIANCE = 22.0  # of that, for each coordinate
# How many times `add_look_ups` may add to the same sums. Each of an entry's two bytes then has 16 tables, and holds
# them if their 64 codes average under 63 in size. Those of a randomly rotated query average 38, give or take 4.
MOST_LOOK_UPS = 4


@operation(types.none)
def make_tables(builder: Any, lanes: Any, tables: Any, code: Any) -> None:
    """Write the four tables of sixteen signed bytes of `code`."""
    kind = ir.VectorType(_I8, LANES)
    levels = builder.add(builder.ashr(read(builder, code, kind), kind([1] * LANES)), kind([64] * LANES))
    # First the four sums of each pair of coordinates. A pair stands in the half of the vector that its table will.
    pairs = [(2 * table + side, signs) for table in (0, 2, 1, 3) for side in (0, 1) for signs in range(4)]
    half = ir.VectorType(_I8, 2 * LANES)
    terms = (
        builder.xor(
            pick(builder, levels, levels, (2 * pair + bit for pair, _ in pairs)),
            half([0 if signs >> bit & 1 else 127 for _, signs in pairs]),
        )
        for bit in (0, 1)
    )
    sums = builder.add(builder.add(*terms), half([4] * 2 * LANES))
    entries = [(table, signs) for table in range(4) for signs in range(LANES)]
    sides = (
        pick(builder, sums, sums, (pairs.index((2 * table + side, signs >> 2 * side & 3)) for table, signs in entries))
        for side in (0, 1)
    )
    unsigned = builder.lshr(_mean(builder, *sides), _BYTES([3] * 4 * LANES))
    write(builder, tables, builder.sub(unsigned, _BYTES([16] * 4 * LANES)))


def _mean(builder: Any, left: Any, right: Any) -> Any:
    """Of unsigned bytes, rounded up. Processors have one instruction for this."""
    wide = ir.VectorType(_I16, left.type.count)
    ones = wide([1] * wide.count)
    doubled = builder.add(builder.add(builder.zext(left, wide), builder.zext(right, wide)), ones)
    return builder.trunc(builder.lshr(doubled, ones), left.type)


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [pick(builder, vector, vector, range(start, start + half)) for start in (0, half)]


def _look_up(builder: Any, tables: Any, nibbles: Any) -> Any:
    """32 bytes, each from the table of its own sixteen."""
    if _ON_ARM:
        return neon.look_up(builder, tables, nibbles)
    if PATH != "portable":
        return call_llvm(builder, "llvm.x86.avx2.pshuf.b", tables.type, tables, nibbles)
    parts = []
    for table, places in zip(_halves(builder, tables), _halves(builder, nibbles), strict=True):
        part = table
        for lane in map(_I32, range(LANES)):
            entry = builder.extract_element(table, builder.extract_element(places, lane))
            part = builder.insert_element(part, entry, lane)
        parts.append(part)
    return join(builder, parts)


@operation(INTS)
def add_look_ups(builder: Any, lanes: Any, sums: Any, low: Any, low_tables: Any, high: Any, high_tables: Any) -> Any:
    """To the running sums of sixteen entries, add what the nibbles in `low` and `high` select from eight tables.

    Each quarter of the nibbles goes with one table, and has a byte for each entry.
    """
    sums, *sides = (builder.bitcast(side, _BYTES) for side in (sums, low_tables, low, high_tables, high))
    if PATH == "avx512":
        found = (call_llvm(builder, "llvm.x86.avx512.pshuf.b.512", _BYTES, *pair) for pair in (sides[:2], sides[2:]))
        return builder.bitcast(builder.add(sums, builder.add(*found)), lanes.llvm)
    # Only the first half of the sums is used, which spares a register.
    parts = [
        _look_up(builder, *pair)
        for tables, nibbles in (sides[:2], sides[2:])
        for pair in zip(_halves(builder, tables), _halves(builder, nibbles), strict=True)
    ]
    added = builder.add(_halves(builder, sums)[0], builder.add(builder.add(*parts[:2]), builder.add(*parts[2:])))
    return builder.bitcast(join(builder, [added, added.type(ir.Undefined)]), lanes.llvm)


@operation(INTS)
def look_ups_half(builder: Any, lanes: Any, sums: Any) -> Any:
    """Half the value of running sums that started at zero, rounded up, plus 128."""
    first, second = _halves(builder, builder.bitcast(sums, _BYTES))
    folded = builder.add(first, second) if PATH == "avx512" else first
    unsigned = builder.add(folded, folded.type([-128] * 2 * LANES))
    if PATH != "avx2":
        return builder.zext(_mean(builder, *_halves(builder, unsigned)), lanes.llvm)
    # Widening within each half is quicker than across them.
    means = _mean(builder, unsigned, join(builder, _halves(builder, unsigned)[::-1]))
    places = ([byte for entry in range(start, start + 8) for byte in (entry, -1, -1, -1)] for start in (0, 8))
    return builder.bitcast(join(builder, [_look_up(builder, means, means.type(some)) for some in places]), lanes.llvm)
