"""Four-bit sketches of points relative to a centre, and the distance bounds they give.

An *entry* is `rank / 8 + 4` words of 32 bits:

    rank / 8 words  the levels, 0 to 15. Byte b of word w holds coordinate 8w + b low and 8w + 4 + b high.
    SCALE           float32 s: the residual (point - centre) is about s * (levels - 7.5)
    BIAS            float32: the squared length of the residual, plus that of the dropped part
    BOUNDS          two bfloat16, rounded up: the length of the sketch's error high, of the dropped part low
    ROW             int32

A *tile* interleaves 16 entries word by word, so that one vector holds the same word of all 16.

The scale makes the error e perpendicular to the residual. For a query at offset u from the centre, the
estimate of the squared distance d² is therefore off by 2 u.e, at most 2 |e| min(|u|, d), and typically
that over sqrt(rank). Hard bounds and likely bounds differ only in these multipliers.
"""

import math

from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    ROUNDER,
    FloatLanes,
    IntLanes,
    dot4,
    dot4_merge,
    dot4_total,
    float_lanes,
    greatest,
    int_lanes,
    load,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    repeat_word,
    same_bits,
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
    prefetch,
)

SCALE, BIAS, BOUNDS, ROW = range(4)
TRAILER_WORDS = 4
COORDINATES_PER_WORD = 8
PROBES_TOGETHER = 4

# The best uniform 16-level quantiser of a Gaussian has steps of 0.335 standard deviations.
_STEP = 0.335
_LEVELS_NORM = 3.1  # `encode` keeps |levels - 7.5| within this times sqrt(rank)
_LARGEST_DOT = 32700
_SHADE = 1 - 1e-4  # covers float32 rounding in sums of squares
_TINY = 1e-30
_ROUNDER_BITS = 0x4B400000
_NIBBLES = 0x0F0F0F0F
_HIGH_HALF = -(1 << 16)


class Doubt(Struct):
    """How far below its estimate a distance may lie: multipliers for the three sources of error."""

    is_certain: bool
    sketch: float
    rounding: float
    dropped: float
    finest_step: float  # of a query's quantiser, as a share of its length


class Probe(Struct):
    """One query, quantised relative to one centre. The fields are the terms of `lower_bounds`."""

    code: Bytes
    offset_squared: float
    dot_offset: int
    dot_gain: Float
    scale_term: Float
    error_gain: Float
    dropped_gain: Float
    base: Float
    rounding_slack: float


@inline
def tile_words(rank: int) -> int:
    return (rank // COORDINATES_PER_WORD + TRAILER_WORDS) * LANES


@inline
def trailer_of(tile: Ints, rank: int) -> Ints:
    return tile + rank * (LANES // COORDINATES_PER_WORD)


@inline
def squared_gap(point: Floats, centre: Floats, width: int) -> float:
    squares, start = float_lanes(0), 0
    while start < width:
        gaps = load(point + start) - load(centre + start)
        squares = multiply_add(gaps, gaps, squares)
        start += LANES
    return total(squares)


@inline
def _rounded_away(point: Floats, centre: Floats, rank: int, per_step: FloatLanes) -> float:
    """The length, in steps, of what quantising `point - centre` loses."""
    squares, start = float_lanes(0), 0
    while start < rank:
        steps = (load(point + start) - load(centre + start)) * per_step
        lost = steps - (steps + ROUNDER - ROUNDER)
        squares = multiply_add(lost, lost, squares)
        start += LANES
    return math.sqrt(total(squares)) + 1e-4 * rank


@routine
def aim(probe: Probe, point: Floats, centre: Floats, rank: int, doubt: Doubt, reach_squared: float) -> None:
    """Prepare to scan a centre's tiles for entries within sqrt(`reach_squared`) of `point`."""
    squares = peaks = float_lanes(0)
    start = 0
    while start < rank:
        gaps = load(point + start) - load(centre + start)
        squares, peaks = multiply_add(gaps, gaps, squares), maximum(peaks, magnitude(gaps))
        start += LANES
    offset_squared = float(total(squares))
    step = max(greatest(peaks) * (1 / 127), math.sqrt(offset_squared) * doubt.finest_step) + _TINY
    sums, per_step, start = int_lanes(0), float_lanes(1 / step), 0
    while start < rank:
        rounded = same_bits(multiply_add(load(point + start) - load(centre + start), per_step, ROUNDER))
        store_low_bytes(probe.code + start, rounded)
        sums += rounded - _ROUNDER_BITS
        start += LANES
    # Levels are centred on 7.5: the whole part of that goes into the integer sum, and the half is left over.
    doubled_offset = -15 * total(sums)
    probe.offset_squared, probe.dot_offset, probe.dot_gain = offset_squared, doubled_offset >> 1, -2.0 * step
    probe.rounding_slack = doubt.rounding * step
    if doubt.is_certain:
        probe.rounding_slack *= _rounded_away(point, centre, rank, per_step)
    probe.scale_term = -step * (doubled_offset & 1) - probe.rounding_slack
    probe.error_gain = -doubt.sketch * math.sqrt(min(offset_squared, reach_squared))
    probe.base, probe.dropped_gain = offset_squared * _SHADE, 0.0


@inline
def _finest_step(rank: int) -> float:
    """What keeps every dot product within 16 bits, by Cauchy-Schwarz."""
    return _LEVELS_NORM * math.sqrt(rank) / (_LARGEST_DOT - 0.5 * _LEVELS_NORM * rank)


@inline
def be_certain(doubt: Doubt, rank: int) -> None:
    doubt.is_certain, doubt.finest_step = True, _finest_step(rank)
    doubt.sketch, doubt.rounding, doubt.dropped = 2.0, 2.01 * _LEVELS_NORM * math.sqrt(rank), 2.0


@inline
def be_confident(doubt: Doubt, rank: int, deviations: float) -> None:
    """Allow for this many standard deviations. The dropped part is the caller's to set."""
    doubt.is_certain, doubt.finest_step = False, _finest_step(rank)
    doubt.sketch = 2.0 * deviations / math.sqrt(rank)
    doubt.rounding = deviations * math.sqrt(rank / 12) / _STEP  # half its due: it adds to larger errors in squares


@inline
def _nibbles(tile: Ints) -> tuple[IntLanes, IntLanes]:
    words = load(tile)
    return words & _NIBBLES, (words >> 4) & _NIBBLES


@inline
def _add_word(sums: IntLanes, low: IntLanes, high: IntLanes, code: Bytes) -> IntLanes:
    return dot4(dot4(sums, low, repeat_word(code)), high, repeat_word(code + 4))


@inline
def dots(tile: Ints, rank: int, probe: Probe, upcoming: Bytes, pace: int) -> IntLanes:
    """A tile against one probe. Four running sums keep VNNI's long latency hidden.

    Meanwhile it loads memory from `upcoming` on, `pace` bytes a coordinate: a burst of loads would stall.
    """
    first = second = third = fourth = int_lanes(0)
    code, start = probe.code, 0
    while start + LANES <= rank:
        prefetch(upcoming + start * pace)
        prefetch(upcoming + (start + COORDINATES_PER_WORD) * pace)
        low, high = _nibbles(tile)
        first, second = dot4(first, low, repeat_word(code + start)), dot4(second, high, repeat_word(code + start + 4))
        low, high = _nibbles(tile + LANES)
        third = dot4(third, low, repeat_word(code + start + 8))
        fourth = dot4(fourth, high, repeat_word(code + start + 12))
        tile, start = tile + 2 * LANES, start + LANES
    if start < rank:
        prefetch(upcoming + start * pace)
        low, high = _nibbles(tile)
        first = _add_word(first, low, high, code + start)
    return dot4_merge(dot4_merge(first, second), dot4_merge(third, fourth))


@inline
def dots_of_four(
    tile: Ints, rank: int, probes: Probe, upcoming: Bytes, pace: int
) -> tuple[IntLanes, IntLanes, IntLanes, IntLanes]:
    """A tile against four probes, which share its loading and unpacking."""
    first = second = third = fourth = int_lanes(0)
    codes, start = (probes.code, (probes + 1).code, (probes + 2).code, (probes + 3).code), 0
    while start < rank:
        prefetch(upcoming + start * pace)
        low, high = _nibbles(tile)
        first, second = _add_word(first, low, high, codes[0] + start), _add_word(second, low, high, codes[1] + start)
        third, fourth = _add_word(third, low, high, codes[2] + start), _add_word(fourth, low, high, codes[3] + start)
        tile, start = tile + LANES, start + COORDINATES_PER_WORD
    return first, second, third, fourth


@inline
def lower_bounds(sums: IntLanes, trailer: Ints, probe: Probe) -> FloatLanes:
    """How near each of a tile's entries can be, as a squared distance."""
    floats, bounds = as_floats(trailer), load(trailer + BOUNDS * LANES)
    per_scale = multiply_add(to_floats(dot4_total(sums, probe.dot_offset)), probe.dot_gain, probe.scale_term)
    lower = multiply_add(same_bits(bounds & _HIGH_HALF), probe.error_gain, load(floats + BIAS * LANES) + probe.base)
    lower = multiply_add(same_bits(bounds << 16), probe.dropped_gain, lower)
    return multiply_add(per_scale, load(floats + SCALE * LANES), lower)


@inline
def slacks(trailer: Ints, probe: Probe, dropped_slack: float) -> FloatLanes:
    """How far `lower_bounds` lie below the estimates."""
    bounds = load(trailer + BOUNDS * LANES)
    slack = load(as_floats(trailer) + SCALE * LANES) * probe.rounding_slack
    slack = multiply_add(same_bits(bounds & _HIGH_HALF), -probe.error_gain, slack)
    return multiply_add(same_bits(bounds << 16), dropped_slack, slack)


@inline
def _bfloat16_above(value: float, scratch: Ints) -> int:
    as_floats(scratch)[0] = value * (1 + 2.0**-7)
    return as_shorts(scratch)[1]


@routine
def _set_levels(
    point: Floats, centre: Floats, width: int, rank: int, per_step: float, levels: Bytes
) -> tuple[float, float]:
    """Returns the products of `levels - 7.5` with the residual and with itself."""
    overlap = squares = float_lanes(0)
    start = 0
    while start < rank:
        residual = load(point + start) - load(centre + start)
        level = to_ints(minimum(maximum(multiply_add(residual, per_step, 8), 0), 15))
        store_low_bytes(levels + start, level)
        centred = to_floats(level) - 7.5
        overlap, squares = multiply_add(centred, residual, overlap), multiply_add(centred, centred, squares)
        start += LANES
    return total(overlap), total(squares) - 0.25 * (width - rank)


@kernel
def encode(
    points: Floats,
    dropped: Floats,
    centres: Floats,
    width: int,
    rank: int,
    sources: Longs,
    buckets: Longs,
    count: int,
    levels: Bytes,
    entries: Ints,
    residual_lengths: Floats,
) -> None:
    """Entry i sketches `points[sources[i]]` relative to `centres[buckets[i]]`. Its ROW is the caller's to fill."""
    words, place = rank // COORDINATES_PER_WORD, 0
    while place < count:
        source, entry = sources[place], entries + place * (words + TRAILER_WORDS)
        point, centre = points + source * width, centres + buckets[place] * width
        energy = squared_gap(point, centre, width)
        per_step = 1 / (_STEP * math.sqrt(energy / rank) + _TINY)
        overlap, levels_squared = _set_levels(point, centre, width, rank, per_step, levels)
        while levels_squared > _LEVELS_NORM * _LEVELS_NORM * rank and energy < math.inf:
            per_step *= 0.97
            overlap, levels_squared = _set_levels(point, centre, width, rank, per_step, levels)
        word = 0
        while word < words:
            entry[word] = as_ints(levels)[2 * word] | as_ints(levels)[2 * word + 1] << 4
            word += 1
        scale = energy / overlap if energy > _TINY else 0.0
        error = math.sqrt(max(scale * scale * levels_squared - energy, 0.0) + energy * 1e-4)
        trailer = entry + words
        as_floats(trailer)[SCALE], as_floats(trailer)[BIAS] = scale, energy * _SHADE + dropped[2 * source]
        high, low = _bfloat16_above(error, trailer + ROW), _bfloat16_above(dropped[2 * source + 1], trailer + ROW)
        trailer[BOUNDS] = high << 16 | low
        residual_lengths[place] = math.sqrt(energy) / _SHADE
        place += 1


@kernel
def interleave(entries: Ints, stride: int, words: int, sources: Longs, slots: Longs, count: int, tiles: Ints) -> None:
    """Copy entry `sources[i]` into lane `slots[i] % 16` of tile `slots[i] // 16`."""
    place = 0
    while place < count:
        entry, slot, word = entries + sources[place] * stride, slots[place], 0
        lane = tiles + (slot - slot % LANES) * words + slot % LANES
        while word < words:
            lane[word * LANES] = entry[word]
            word += 1
        place += 1
