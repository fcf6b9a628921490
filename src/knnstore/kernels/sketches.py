"""Four-bit sketches of points relative to a centre, and the distance bounds they give.

A sketch is `rank / 8 + 4` words of 32 bits, and the rank is a multiple of 32:

    rank / 8 words  the levels, 0 to 15. Byte b holds coordinate b low, and coordinate b + rank / 2 high.
    SCALE           float32 s: the residual (point - centre) is about s * (levels - 7.5)
    BIAS            float32: the squared length of the residual, plus that of the dropped part
    BOUNDS          two bfloat16, rounded up: the length of the sketch's error high, of the dropped part low
    ROW             int32

A *tile* interleaves 16 sketches word by word, so that one vector holds the same word of all 16.

The scale makes the error e perpendicular to the residual. For a query at offset u from the centre, the
estimate of the squared distance d² is therefore off by 2 u.e, at most 2 |e| min(|u|, d), and typically
that over sqrt(rank). Hard bounds and likely bounds differ only in these multipliers.

The estimate needs u times the residual. Where the centre c is near the origin, compared with its residuals, the BIAS
also holds twice c times the residual. The query's own code then serves in place of u's, for all such centres alike.
"""

import math

import numpy as np

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    ROUNDER,
    FloatLanes,
    IntLanes,
    float_lanes,
    greatest,
    int_lanes,
    load,
    load_columns,
    load_first,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    repeat_word,
    same_bits,
    store,
    store_low_bytes,
    to_floats,
    to_ints,
    total,
)
from knnstore.kernels.language.memory import (
    Bytes,
    Float,
    Floats,
    Ints,
    Longs,
    Struct,
    as_floats,
    as_ints,
    as_shorts,
    float_with_bits,
    prefetch,
)
from knnstore.kernels.language.products import LARGEST_CODE, dot4, dot4_merge, dot4_total

SCALE, BIAS, BOUNDS, ROW = range(4)
TRAILER_WORDS = 4
COORDINATES_PER_WORD = 8
RANK_STEP = 32
PROBES_TOGETHER = 4
HIGH_HALF = -(1 << 16)
STEP = 0.335  # standard deviations: the best uniform 16-level quantiser of a Gaussian

_LEVELS_NORM = 3.1  # `encode` keeps |levels - 7.5| within this times sqrt(rank)
_LARGEST_DOT = 32700
SHADE = 1 - 1e-4  # covers float32 rounding in sums of squares
_TINY = 1e-30
_ROUNDER_BITS = 0x4B400000
_NIBBLES = 0x0F0F0F0F


class Margins(Struct):
    """How far below its estimate a distance may lie: multipliers for each source of error."""

    is_certain: bool
    sketch: float
    rounding: float
    dropped: float
    finest_step: float  # of a query's quantiser, as a share of its length


class Code(Struct):
    """One query in signed bytes, relative to a centre or to the origin."""

    values: Bytes
    dot_offset: int
    dot_gain: Float
    scale_term: Float
    rounding_slack: float


class Probe(Struct):
    """One query, ready to bound the sketches of one centre. The fields are the terms of `lower_bounds`."""

    code: Code
    own_code: Code
    offset_squared: float
    error_gain: Float
    dropped_gain: Float
    base: Float


@inline
def sketch_words(rank: int) -> int:
    return (rank >> 3) + TRAILER_WORDS


@inline
def trailer_of(tile: Ints, rank: int) -> Ints:
    return tile + rank * (LANES // COORDINATES_PER_WORD)


@inline
def squared_gap(point: Floats, centre: Floats, rank: int) -> float:
    squares = float_lanes(0)
    for start in range(0, rank, LANES):
        gaps = load(point + start) - load(centre + start)
        squares = multiply_add(gaps, gaps, squares)
    return total(squares)


@inline
def _rounded_away(point: Floats, centre: Floats, rank: int, per_step: FloatLanes) -> float:
    """The length, in steps, of what quantising `point - centre` loses."""
    squares = float_lanes(0)
    for start in range(0, rank, LANES):
        steps = (load(point + start) - load(centre + start)) * per_step
        lost = steps - (steps + ROUNDER - ROUNDER)
        squares = multiply_add(lost, lost, squares)
    return math.sqrt(total(squares)) + 1e-4 * rank


@inline
def set_code(code: Code, point: Floats, centre: Floats, rank: int, margins: Margins) -> float:
    """Quantise `point - centre`, and return its squared length."""
    squares = peaks = float_lanes(0)
    for start in range(0, rank, LANES):
        gaps = load(point + start) - load(centre + start)
        squares, peaks = multiply_add(gaps, gaps, squares), maximum(peaks, magnitude(gaps))
    offset_squared = float(total(squares))
    step = max(greatest(peaks) * (1 / LARGEST_CODE), math.sqrt(offset_squared) * margins.finest_step) + _TINY
    sums, per_step, values = int_lanes(0), float_lanes(1 / step), code.values
    for start in range(0, rank, LANES):
        rounded = same_bits(multiply_add(load(point + start) - load(centre + start), per_step, ROUNDER))
        store_low_bytes(values + start, rounded)
        sums += rounded - _ROUNDER_BITS
    # Levels are centred on 7.5: the whole part of that goes into the integer sum, and the half is left over.
    doubled_offset = -15 * total(sums)
    code.dot_offset, code.dot_gain, code.rounding_slack = doubled_offset >> 1, -2.0 * step, margins.rounding * step
    if margins.is_certain:
        code.rounding_slack *= _rounded_away(point, centre, rank, per_step)
    code.scale_term = -step * (doubled_offset & 1) - code.rounding_slack
    return offset_squared


@inline
def set_probe(probe: Probe, code: Code, offset_squared: float, margins: Margins, reach_squared: float) -> None:
    """Prepare to bound a centre's sketches, of which those within sqrt(`reach_squared`) of the query matter."""
    probe.code, probe.offset_squared = code, offset_squared
    probe.error_gain = -margins.sketch * math.sqrt(min(offset_squared, reach_squared))
    probe.base, probe.dropped_gain = offset_squared * SHADE, 0.0


@inline
def _finest_step(rank: int) -> float:
    """What keeps every dot product of a tile within 16 bits, by Cauchy-Schwarz."""
    return _LEVELS_NORM * math.sqrt(rank) / (_LARGEST_DOT - 0.5 * _LEVELS_NORM * rank)


@inline
def be_certain(margins: Margins, rank: int) -> None:
    margins.is_certain, margins.finest_step = True, _finest_step(rank)
    margins.sketch, margins.rounding, margins.dropped = 2.0, 2.01 * _LEVELS_NORM * math.sqrt(rank), 2.0


@inline
def be_confident(margins: Margins, rank: int, deviations: float) -> None:
    """Allow for this many standard deviations. The dropped part is the caller's to set."""
    margins.is_certain, margins.finest_step = False, _finest_step(rank)
    margins.sketch = 2.0 * deviations / math.sqrt(rank)
    margins.rounding = deviations * math.sqrt(rank / 12) / STEP  # half its due: it adds to larger errors in squares


@inline
def nibbles_of(words: IntLanes) -> tuple[IntLanes, IntLanes]:
    return words & _NIBBLES, (words >> 4) & _NIBBLES


@inline
def sketch_bound(sketch: Ints, rank: int, probe: Probe) -> Float:
    """`lower_bounds` for one sketch that lies in no tile."""
    sums, words, code = int_lanes(0), rank >> 3, probe.code
    values = as_ints(code.values)
    for start in range(0, words, LANES):
        levels = load(sketch + start) if start + LANES <= words else load_first(sketch + start, words - start)
        low, high = nibbles_of(levels)
        sums = dot4(dot4(sums, low, load(values + start)), high, load(values + (words + start)))
    floats, bounds = as_floats(sketch + words), sketch[words + BOUNDS]
    per_scale = np.float32(total(dot4_total(sums, 0)) + code.dot_offset) * code.dot_gain + code.scale_term
    errors = float_with_bits(bounds & HIGH_HALF) * probe.error_gain + float_with_bits(bounds << 16) * probe.dropped_gain
    return per_scale * floats[SCALE] + (floats[BIAS] + probe.base + errors)


@inline
def sketch_slack(sketch: Ints, rank: int, probe: Probe, dropped_slack: float) -> float:
    """How far `sketch_bound` lies below the estimate."""
    trailer = sketch + (rank >> 3)
    slack = as_floats(trailer)[SCALE] * probe.code.rounding_slack
    slack += float_with_bits(trailer[BOUNDS] << 16) * dropped_slack
    slack += probe.offset_squared * (1 - SHADE)  # for a query far from all rows, rounding outweighs the rest
    return slack - float_with_bits(trailer[BOUNDS] & HIGH_HALF) * probe.error_gain


@inline
def fill_tile(tile: Ints, sketches: Ints, rank: int) -> None:
    """Interleave sixteen consecutive sketches."""
    words = sketch_words(rank)
    for word in range(0, words, 4):
        columns, place = load_columns(sketches + word, words), tile + word * LANES
        store(place, columns[0])
        store(place + LANES, columns[1])
        store(place + 2 * LANES, columns[2])
        store(place + 3 * LANES, columns[3])


@inline
def _add_word(sums: IntLanes, low: IntLanes, high: IntLanes, code: Bytes, half: int) -> IntLanes:
    """The products start from zero, so that they need not wait for the running sum."""
    return dot4_merge(sums, dot4(dot4(int_lanes(0), low, repeat_word(code)), high, repeat_word(code + half)))


@inline
def dots(tile: Ints, rank: int, probe: Probe, upcoming: Bytes, pace: int) -> IntLanes:
    """A tile against one probe. Four running sums keep VNNI's long latency hidden.

    Meanwhile it loads memory from `upcoming` on, `pace` bytes a word: a burst of loads would stall.
    """
    first = second = third = fourth = int_lanes(0)
    code, half = probe.code.values, rank >> 1
    for _ in range(rank >> 4):
        prefetch(upcoming)
        prefetch(upcoming + pace)
        low, high = nibbles_of(load(tile))
        first, second = dot4(first, low, repeat_word(code)), dot4(second, high, repeat_word(code + half))
        low, high = nibbles_of(load(tile + LANES))
        third, fourth = dot4(third, low, repeat_word(code + 4)), dot4(fourth, high, repeat_word(code + (half + 4)))
        tile, code, upcoming = tile + 2 * LANES, code + 8, upcoming + 2 * pace
    return dot4_merge(dot4_merge(first, second), dot4_merge(third, fourth))


@inline
def dots_of_four(
    tile: Ints, rank: int, probes: Probe, upcoming: Bytes, pace: int
) -> tuple[IntLanes, IntLanes, IntLanes, IntLanes]:
    """A tile against four probes, which share its loading and unpacking."""
    first = second = third = fourth = int_lanes(0)
    codes = probes.code.values, (probes + 1).code.values, (probes + 2).code.values, (probes + 3).code.values
    half = rank >> 1
    for start in range(0, half, 4):
        prefetch(upcoming)
        low, high = nibbles_of(load(tile))
        first = _add_word(first, low, high, codes[0] + start, half)
        second = _add_word(second, low, high, codes[1] + start, half)
        third = _add_word(third, low, high, codes[2] + start, half)
        fourth = _add_word(fourth, low, high, codes[3] + start, half)
        tile, upcoming = tile + LANES, upcoming + pace
    return first, second, third, fourth


@inline
def lower_bounds(sums: IntLanes, trailer: Ints, probe: Probe) -> FloatLanes:
    """How near each of a tile's points can be, as a squared distance."""
    floats, bounds, code = as_floats(trailer), load(trailer + BOUNDS * LANES), probe.code
    per_scale = multiply_add(to_floats(dot4_total(sums, code.dot_offset)), code.dot_gain, code.scale_term)
    lower = multiply_add(same_bits(bounds & HIGH_HALF), probe.error_gain, load(floats + BIAS * LANES) + probe.base)
    lower = multiply_add(same_bits(bounds << 16), probe.dropped_gain, lower)
    return multiply_add(per_scale, load(floats + SCALE * LANES), lower)


@inline
def as_bfloat16(value: float, scratch: Ints) -> int:
    """Rounded towards zero."""
    as_floats(scratch)[0] = value
    return as_shorts(scratch)[1]


@routine
def _set_levels(point: Floats, centre: Floats, rank: int, per_step: float, levels: Bytes) -> tuple[float, float]:
    """Returns the products of `levels - 7.5` with the residual and with itself."""
    overlap = squares = float_lanes(0)
    for start in range(0, rank, LANES):
        residual = load(point + start) - load(centre + start)
        level = to_ints(minimum(maximum(multiply_add(residual, per_step, 8), 0), 15))
        store_low_bytes(levels + start, level)
        centred = to_floats(level) - 7.5
        overlap, squares = multiply_add(centred, residual, overlap), multiply_add(centred, centred, squares)
    return total(overlap), total(squares)


@kernel
def encode(
    points: Floats,
    dropped: Floats,
    centres: Floats,
    rank: int,
    sources: Longs,
    buckets: Longs,
    count: int,
    levels: Bytes,
    sketches: Ints,
    residual_lengths: Floats,
) -> None:
    """Sketch i is of `points[sources[i]]` relative to `centres[buckets[i]]`. Its ROW is the caller's to fill."""
    words = rank // COORDINATES_PER_WORD
    for place in range(count):
        source, sketch = sources[place], sketches + place * sketch_words(rank)
        point, centre = points + source * rank, centres + buckets[place] * rank
        energy = squared_gap(point, centre, rank)
        per_step = 1 / (STEP * math.sqrt(energy / rank) + _TINY)
        overlap, levels_squared = _set_levels(point, centre, rank, per_step, levels)
        while levels_squared > _LEVELS_NORM * _LEVELS_NORM * rank and energy < math.inf:
            per_step *= 0.97
            overlap, levels_squared = _set_levels(point, centre, rank, per_step, levels)
        for word in range(words):
            sketch[word] = as_ints(levels)[word] | as_ints(levels)[words + word] << 4
        scale = energy / overlap if energy > _TINY else 0.0
        error = math.sqrt(max(scale * scale * levels_squared - energy, 0.0) + energy * 1e-4)
        trailer, upwards = sketch + words, 1 + 2.0**-7
        as_floats(trailer)[SCALE], as_floats(trailer)[BIAS] = scale, energy * SHADE + dropped[2 * source]
        high = as_bfloat16(error * upwards, trailer + ROW)
        trailer[BOUNDS] = high << 16 | as_bfloat16(dropped[2 * source + 1] * upwards, trailer + ROW)
        residual_lengths[place] = math.sqrt(energy) / SHADE
