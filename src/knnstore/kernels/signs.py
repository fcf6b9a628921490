"""One bit a coordinate: the coarse bounds that a search reads first, and the block that holds them.

A block has three sections, each padded to the same multiple of 16 entries:

    sign tiles  for 16 entries, `rank / 32` vectors of sign bits, then two bfloat16 each: the scale s high, such
                that the residual is about s times its signs, and the bias low
    rows        int32, so that a filter need not read a sketch
    sketches    one after the other, so that reading one touches little else

In vector v of a tile, each quarter t has a byte for each entry. Its low nibble has the signs of the four coordinates
from `16 v + 4 t`, and its high nibble of those `rank / 2` further on. A set bit is a positive sign.

Dropped parts of lengths a and b, at the usual cosine c >= 0 between neighbours, add `a² + b² - 2 c a b` to a squared
distance. That is at least `(1 - c) (a² + b²)`, of which the entry's share is in its bias.
"""

import math

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    IntLanes,
    float_lanes,
    int_lanes,
    load,
    load_bytes,
    magnitude,
    multiply_add,
    same_bits,
    store,
    to_floats,
    to_ints,
    total,
)
from knnstore.kernels.language.memory import (
    Float,
    Floats,
    Ints,
    Longs,
    Struct,
    as_bytes,
    as_floats,
    float_with_bits,
    prefetch_span,
)
from knnstore.kernels.language.products import (
    MOST_LOOK_UPS,
    TABLE_OFFSET,
    TABLE_STEP,
    TABLE_VARIANCE,
    add_look_ups,
    look_ups_half,
    make_tables,
)
from knnstore.kernels.sketches import (
    BIAS,
    BOUNDS,
    ROW,
    SCALE,
    Code,
    Probe,
    as_bfloat16,
    nibbles_of,
    sketch_words,
)

# The finest, in standard deviations, that keeps `sketch_bound` within 16 bits at any rank, and look-ups within a byte.
CODE_STEP = 1 / 48

# Over random rotations, an estimate of u.r by signs has a variance of s² times this much of the part of |u|² that
# is perpendicular to r.
_SIGN_VARIANCE = 1 - 2 / math.pi
_RUN_OFFSET = 2 * 128.25  # what `look_ups_half` adds to a sum, with its rounding
_LEAST_SCALE = 1e-30  # some processors are slow to multiply subnormal numbers
_BFLOAT_STEP = 2.0**-7
_RUN = MOST_LOOK_UPS * LANES  # words of a tile whose look-ups are summed as bytes


class SignProbe(Struct):
    """One query, ready to bound the signs of one centre. The bounds leave out the probe's base."""

    tables: Ints
    gain: Float
    term: Float
    bounds: Floats  # where they go


@inline
def sign_tile_words(rank: int) -> int:
    return (rank >> 1) + LANES


@inline
def rows_section(block: Ints, rank: int, entries: int) -> Ints:
    return block + (entries + LANES - 1 >> 4) * sign_tile_words(rank)


@inline
def sketch_section(block: Ints, rank: int, entries: int) -> Ints:
    return block + (entries + LANES - 1 >> 4) * (sign_tile_words(rank) + LANES)


@routine
def set_tables(tables: Ints, code: Code, rank: int) -> None:
    values = code.values
    for start in range(0, rank, LANES):
        make_tables(tables + start, values + start)


@inline
def set_sign_probe(signs: SignProbe, probe: Probe, rank: int, deviations: float, reach_squared: float) -> None:
    """The bounds will lie this many standard deviations below the estimates."""
    gain, runs = probe.code.dot_gain, ((rank >> 1) + _RUN - 1) // _RUN
    variance = 4.0 * _SIGN_VARIANCE * min(probe.offset_squared, reach_squared) + TABLE_VARIANCE * rank * gain * gain
    signs.gain = 2 * TABLE_STEP * gain
    signs.term = (TABLE_OFFSET * rank - TABLE_STEP * _RUN_OFFSET * runs) * gain - deviations * math.sqrt(variance)


@inline
def _add(sums: IntLanes, low: IntLanes, high: IntLanes, tables: Ints, half: int) -> IntLanes:
    return add_look_ups(sums, low, load(tables), high, load(tables + half))


@inline
def _store_bounds(sums: IntLanes, both: IntLanes, probe: SignProbe, slot: int) -> None:
    per_scale = multiply_add(to_floats(sums), probe.gain, probe.term)
    store(probe.bounds + slot, multiply_add(per_scale, same_bits(both), same_bits(both << 16)))


@inline
def _sum_run(
    tile: Ints, start: int, words: int, half: int, probes: SignProbe, are_four: bool
) -> tuple[IntLanes, IntLanes, IntLanes, IntLanes]:
    a = b = c = d = int_lanes(0)
    for word in range(0, words, LANES):
        low, high = nibbles_of(load(tile + (start + word)))
        a = _add(a, low, high, probes.tables + (start + word), half)
        if are_four:
            b = _add(b, low, high, (probes + 1).tables + (start + word), half)
            c = _add(c, low, high, (probes + 2).tables + (start + word), half)
            d = _add(d, low, high, (probes + 3).tables + (start + word), half)
    return look_ups_half(a), look_ups_half(b), look_ups_half(c), look_ups_half(d)


@inline
def bound_signs(tile: Ints, rank: int, probes: SignProbe, are_four: bool, slot: int) -> None:
    """How near each of a tile's entries is likely to be at most, as a squared distance, into `bounds` from `slot`.

    For one probe, or for four, which share the loading and unpacking.
    """
    first = second = third = fourth = int_lanes(0)
    half, start = rank >> 1, 0
    while not are_four and start + _RUN <= half:  # unrolled, for which four probes have too few registers
        first, start = first + _sum_run(tile, start, _RUN, half, probes, False)[0], start + _RUN
    while start < half:
        a, b, c, d = _sum_run(tile, start, min(half - start, _RUN), half, probes, are_four)
        first, second, third, fourth, start = first + a, second + b, third + c, fourth + d, start + _RUN
    both = load(tile + half)
    _store_bounds(first, both, probes, slot)
    if are_four:
        _store_bounds(second, both, probes + 1, slot)
        _store_bounds(third, both, probes + 2, slot)
        _store_bounds(fourth, both, probes + 3, slot)


@inline
def _level_sums(sketch: Ints, rank: int, centre: Floats) -> tuple[float, float, float, float]:
    """Of the levels less 7.5: their sizes and their squares, and the centre times them and times their signs."""
    sizes = squares = along = along_signs = float_lanes(0)
    for start in range(0, rank >> 1, LANES):
        both = to_ints(load_bytes(as_bytes(sketch) + start))
        for high in range(2):
            levels, values = both >> 4 * high & 15, load(centre + (start + high * (rank >> 1)))
            centred, signs = to_floats(levels) - 7.5, to_floats(levels >> 3 << 1) - 1.0
            sizes, squares = sizes + magnitude(centred), multiply_add(centred, centred, squares)
            along, along_signs = multiply_add(centred, values, along), multiply_add(signs, values, along_signs)
    return total(sizes), total(squares), total(along), total(along_signs)


@routine
def _write_entry(sketch: Ints, rank: int, centre: Floats, agreement: float, tile: Ints, lane: int) -> None:
    words, half, signs = rank >> 3, rank >> 1, as_bytes(tile) + lane
    for word in range(words):
        # The top bit of each nibble is its sign. The shifts gather four low ones and four high ones into a byte.
        tops = (sketch[word] & 0x88888888) >> 3
        signs[word * LANES] = tops | tops >> 7 | tops >> 14 | tops >> 21
    sizes, squares, along, along_signs = _level_sums(sketch, rank, centre)
    floats, both = as_floats(sketch + words), tile + (half + lane)
    # The scale is rounded up and the bias down, so that no near entry seems farther. The whole word is read as the
    # scale, and the bits of a usual bias make that a quarter of a step larger still.
    scale_bits = as_bfloat16(max(floats[SCALE] * squares / sizes, _LEAST_SCALE), both) + 1 << 16
    scale, dropped = float_with_bits(scale_bits | 1 << 14), float_with_bits(sketch[words + BOUNDS] << 16)
    bias = floats[BIAS] - agreement * dropped * dropped + 2.0 * scale * along_signs
    both[0] = scale_bits | as_bfloat16(bias + _BFLOAT_STEP * min(bias, 0.0), both) & 0xFFFF
    floats[BIAS] += 2.0 * floats[SCALE] * along


@kernel
def write_blocks(
    sketches: Ints,
    stride: int,
    rank: int,
    order: Longs,
    sizes: Longs,
    centres: Floats,
    agreement: float,
    count: int,
    block: Ints,
) -> None:
    """Lay the sketches at `order` out as `count` consecutive blocks of these sizes, on zeros.

    Each block's biases take in its row of `centres`, which is zero unless its queries come in their own code.
    """
    words = sketch_words(rank)
    for number in range(count):
        size, centre = sizes[number], centres + number * rank
        rows, sketch = rows_section(block, rank, size), sketch_section(block, rank, size)
        for slot in range(size + -size % LANES):
            if slot < size:
                prefetch_span(as_bytes(sketches + order[min(slot + 8, size - 1)] * stride), 4 * stride)
                source = sketches + order[slot] * stride
                for word in range(words):
                    sketch[word] = source[word]
            else:
                as_floats(sketch)[(rank >> 3) + BIAS], sketch[(rank >> 3) + ROW] = math.inf, -1
            _write_entry(sketch, rank, centre, agreement, block + (slot >> 4) * sign_tile_words(rank), slot % LANES)
            rows[slot], sketch = sketch[(rank >> 3) + ROW], sketch + words
        block, order = sketch, order + size


@kernel
def restore_biases(sketches: Ints, rank: int, centre: Floats, count: int) -> None:
    """Take out of consecutive sketches what `write_blocks` put in."""
    for place in range(count):
        sketch = sketches + place * sketch_words(rank)
        floats = as_floats(sketch + (rank >> 3))
        floats[BIAS] -= 2.0 * floats[SCALE] * _level_sums(sketch, rank, centre)[2]
