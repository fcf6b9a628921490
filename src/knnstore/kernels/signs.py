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
from knnstore.kernels.language.lanes import LANES, FloatLanes, int_lanes, load, multiply_add, same_bits, to_floats
from knnstore.kernels.language.memory import Float, Ints, Longs, Struct, as_bytes, as_floats
from knnstore.kernels.language.products import add_look_ups, look_ups_total, make_tables
from knnstore.kernels.sketches import (
    BIAS,
    BOUNDS,
    HIGH_HALF,
    ROW,
    SCALE,
    STEP,
    Probe,
    as_bfloat16,
    nibbles_of,
    sketch_words,
)

CODE_STEP = STEP / 8  # of a probe's code, in standard deviations, so that the tables' levels get the best step

# Over random rotations, an estimate of u.r by signs has a variance of s² times this much of the part of |u|² that
# is perpendicular to r, and this much of all of |u|² from the tables' sixteen levels.
_SIGN_VARIANCE = 1 - 2 / math.pi
_LEVEL_VARIANCE = 0.012


class SignProbe(Struct):
    """A probe, with what it takes to bound sign tiles."""

    probe: Probe
    tables: Ints
    gain: Float
    term: Float


@inline
def sign_tile_words(rank: int) -> int:
    return (rank >> 1) + 2 * LANES


@inline
def rows_section(block: Ints, rank: int, entries: int) -> Ints:
    return block + (entries + LANES - 1 >> 4) * sign_tile_words(rank)


@inline
def sketch_section(block: Ints, rank: int, entries: int) -> Ints:
    return block + (entries + LANES - 1 >> 4) * (sign_tile_words(rank) + LANES)


@inline
def set_sign_probe(signs: SignProbe, rank: int, deviations: float, reach_squared: float) -> None:
    """After `set_probe`. Lower bounds will lie this many standard deviations below the estimates."""
    probe, tables = signs.probe, as_bytes(signs.tables)
    code = probe.code
    for start in range(0, rank, LANES):
        make_tables(tables + 4 * start, code + start)
    variance = _SIGN_VARIANCE * min(probe.offset_squared, reach_squared) + _LEVEL_VARIANCE * probe.offset_squared
    signs.gain = 8.0 * probe.dot_gain
    signs.term = -7.5 * rank * signs.gain - 2.0 * deviations * math.sqrt(variance)


@inline
def sign_bounds(tile: Ints, rank: int, signs: SignProbe) -> FloatLanes:
    """How near each of a tile's entries is likely to be at most, as a squared distance."""
    sums, tables, half, probe = int_lanes(0), signs.tables, rank >> 1, signs.probe
    for start in range(0, half, LANES):
        low, high = nibbles_of(load(tile + start))
        sums = add_look_ups(sums, low, load(tables + start), high, load(tables + (half + start)))
    lengths = load(tile + (half + LANES))
    lower = multiply_add(same_bits(lengths << 16), probe.dropped_gain, load(as_floats(tile) + half) + probe.base)
    per_scale = multiply_add(to_floats(look_ups_total(sums)), signs.gain, signs.term)
    return multiply_add(per_scale, same_bits(lengths & HIGH_HALF), lower)


@inline
def _distance_from_middle(level: int) -> int:
    return abs(2 * level - 15)


@routine
def _write_signs(sketch: Ints, rank: int, tile: Ints, lane: int) -> None:
    words, half, levels, signs = rank >> 3, rank >> 1, as_bytes(sketch), as_bytes(tile) + (2 * (lane & 7) + (lane >> 3))
    for word in range(words):
        # The top bit of each nibble is its sign. The shifts gather four low ones and four high ones into a byte.
        tops = (sketch[word] & 0x88888888) >> 3
        signs[word * LANES] = tops | tops >> 7 | tops >> 14 | tops >> 21
    sizes = squares = 0
    for place in range(half):
        low, high = _distance_from_middle(levels[place] & 15), _distance_from_middle(levels[place] >> 4)
        sizes, squares = sizes + low + high, squares + low * low + high * high
    trailer, lengths = sketch + words, tile + (half + LANES + lane)
    scale = as_floats(trailer)[SCALE] * squares / (2 * sizes)
    tile[half + lane] = trailer[BIAS]
    lengths[0] = as_bfloat16(scale, lengths) << 16 | trailer[BOUNDS] & 0xFFFF


@kernel
def write_blocks(sketches: Ints, stride: int, rank: int, order: Longs, sizes: Longs, count: int, block: Ints) -> None:
    """Lay the sketches at `order` out as `count` consecutive blocks of these sizes, on zeros."""
    words = sketch_words(rank)
    for number in range(count):
        size = sizes[number]
        rows, sketch = rows_section(block, rank, size), sketch_section(block, rank, size)
        for slot in range(size + -size % LANES):
            if slot < size:
                source = sketches + order[slot] * stride
                for word in range(words):
                    sketch[word] = source[word]
            else:
                as_floats(sketch)[(rank >> 3) + BIAS], sketch[(rank >> 3) + ROW] = math.inf, -1
            _write_signs(sketch, rank, block + (slot >> 4) * sign_tile_words(rank), slot % LANES)
            rows[slot], sketch = sketch[(rank >> 3) + ROW], sketch + words
        block, order = sketch, order + size
