"""One bit a coordinate: the coarse bounds that a search reads first, and the block that holds them.

A block has three sections, each padded to the same multiple of 16 entries:

    sign tiles  for 16 entries, `rank / 32` vectors of sign bits, then their BIAS, then two bfloat16 each:
                the scale s high, such that the residual is about s times its signs, and the dropped length low
    rows        int32, so that a filter need not read a sketch
    sketches    one after the other, so that reading one touches little else

In vector v of a tile, the byte of entry e in quarter t is `2 * (e % 8) + e // 8`. Its low nibble has the signs of the
four coordinates from `16 v + 4 t`, and its high nibble of those `rank / 2` further on. A set bit is a positive sign.
"""

import math

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    FloatLanes,
    float_lanes,
    int_lanes,
    load,
    load_bytes,
    magnitude,
    multiply_add,
    same_bits,
    to_floats,
    to_ints,
    total,
)
from knnstore.kernels.language.memory import (
    Float,
    Floats,
    Ints,
    Longs,
    as_bytes,
    as_floats,
    float_with_bits,
    prefetch_span,
)
from knnstore.kernels.language.products import (
    TABLE_OFFSET,
    TABLE_VARIANCE,
    add_look_ups,
    look_ups_total,
    make_tables,
)
from knnstore.kernels.sketches import (
    BIAS,
    BOUNDS,
    HIGH_HALF,
    ROW,
    SCALE,
    Code,
    Probe,
    as_bfloat16,
    nibbles_of,
    sketch_words,
)

CODE_STEP = 1 / 48  # the finest, in standard deviations, that keeps `sketch_bound` within 16 bits at any rank

# Over random rotations, an estimate of u.r by signs has a variance of s² times this much of the part of |u|² that
# is perpendicular to r.
_SIGN_VARIANCE = 1 - 2 / math.pi


@inline
def sign_tile_words(rank: int) -> int:
    return (rank >> 1) + 2 * LANES


@inline
def rows_section(block: Ints, rank: int, entries: int) -> Ints:
    return block + (entries + LANES - 1 >> 4) * sign_tile_words(rank)


@inline
def sketch_section(block: Ints, rank: int, entries: int) -> Ints:
    return block + (entries + LANES - 1 >> 4) * (sign_tile_words(rank) + LANES)


@routine
def set_tables(code: Code, rank: int) -> None:
    tables, values = as_bytes(code.tables), code.values
    for start in range(0, rank, LANES):
        make_tables(tables + 4 * start, values + start)


@inline
def sign_term(probe: Probe, rank: int, deviations: float, reach_squared: float) -> float:
    """What makes `sign_bounds` lie this many standard deviations below the estimates."""
    gain = probe.code.dot_gain
    variance = 4.0 * _SIGN_VARIANCE * min(probe.offset_squared, reach_squared) + TABLE_VARIANCE * rank * gain * gain
    return TABLE_OFFSET * rank * gain - deviations * math.sqrt(variance)


@inline
def sign_bounds(
    tile: Ints, rank: int, tables: Ints, gain: Float, term: Float, base: Float, dropped_gain: Float
) -> FloatLanes:
    """How near each of a tile's entries is likely to be at most, as a squared distance."""
    sums, half = int_lanes(0), rank >> 1
    for start in range(0, half, LANES):
        low, high = nibbles_of(load(tile + start))
        sums = add_look_ups(sums, low, load(tables + start), high, load(tables + (half + start)))
    lengths = load(tile + (half + LANES))
    lower = multiply_add(same_bits(lengths << 16), dropped_gain, load(as_floats(tile) + half) + base)
    per_scale = multiply_add(to_floats(look_ups_total(sums)), gain, term)
    return multiply_add(per_scale, same_bits(lengths & HIGH_HALF), lower)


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
def _write_entry(sketch: Ints, rank: int, centre: Floats, tile: Ints, lane: int) -> None:
    words, half, signs = rank >> 3, rank >> 1, as_bytes(tile) + (2 * (lane & 7) + (lane >> 3))
    for word in range(words):
        # The top bit of each nibble is its sign. The shifts gather four low ones and four high ones into a byte.
        tops = (sketch[word] & 0x88888888) >> 3
        signs[word * LANES] = tops | tops >> 7 | tops >> 14 | tops >> 21
    sizes, squares, along, along_signs = _level_sums(sketch, rank, centre)
    floats, lengths = as_floats(sketch + words), tile + (half + LANES + lane)
    lengths[0] = as_bfloat16(floats[SCALE] * squares / sizes, lengths) << 16 | sketch[words + BOUNDS] & 0xFFFF
    as_floats(tile)[half + lane] = floats[BIAS] + 2.0 * float_with_bits(lengths[0] & HIGH_HALF) * along_signs
    floats[BIAS] += 2.0 * floats[SCALE] * along


@kernel
def write_blocks(
    sketches: Ints, stride: int, rank: int, order: Longs, sizes: Longs, centres: Floats, count: int, block: Ints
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
            _write_entry(sketch, rank, centre, block + (slot >> 4) * sign_tile_words(rank), slot % LANES)
            rows[slot], sketch = sketch[(rank >> 3) + ROW], sketch + words
        block, order = sketch, order + size


@kernel
def restore_biases(sketches: Ints, rank: int, centre: Floats, count: int) -> None:
    """Take out of consecutive sketches what `write_blocks` put in."""
    for place in range(count):
        sketch = sketches + place * sketch_words(rank)
        floats = as_floats(sketch + (rank >> 3))
        floats[BIAS] -= 2.0 * floats[SCALE] * _level_sums(sketch, rank, centre)[2]
