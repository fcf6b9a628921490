"""Pairs of sets by MinHash. Two sets agree on their least hash with a chance equal to their Jaccard similarity."""

import math

from knnstore.kernels.collisions import LOW_HALF, Walk, goes_on, partner, row_of, settle
from knnstore.kernels.hashing import scrambled
from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.lanes import LANES, float_lanes, load, minimum, store, to_floats
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct, as_ints
from knnstore.kernels.ragged_rows import jaccard

HASHES_TOGETHER = 2 * LANES
SHINGLE_LENGTH = 5
UNKNOWN_CHARACTER, SPACING, SIGNIFICANT = range(3)

_SPACE = ord(" ")


class SetTable(Struct):
    keys: Longs  # ascending within a set
    starts: Longs
    sizes: Longs


class Banding(Struct):
    """A band's code stands for `width` least hashes. Sets that share any code are compared."""

    bands: int
    width: int
    factors: Ints  # odd; one for each hash, padded to a multiple of HASHES_TOGETHER
    codes: Ints  # `bands` for each set


@kernel
def shingle(characters: Ints, lengths: Longs, count: int, kinds: Bytes, keys: Longs) -> int:
    """For texts that lie end to end, write each shingle's hash below its text's number. Returns how many.

    Between significant characters, a run of others counts as one space. A shorter text is one shingle.
    """
    written = 0
    for text in range(count):
        older = newer = size = 0  # the last characters: two and three, of 21 bits each
        is_spaced = False
        for place in range(lengths[text]):
            if kinds[characters[place]] != SIGNIFICANT:
                is_spaced = size > 0
                continue
            for turn in range(0 if is_spaced else 1, 2):
                older = (older << 21 | newer >> 42) & (1 << 42) - 1
                newer = (newer & (1 << 42) - 1) << 21 | (characters[place] if turn else _SPACE)
                size += 1
                keys[written] = text << 32 | scrambled(scrambled(older) ^ newer) & LOW_HALF
                written += size >= SHINGLE_LENGTH
            is_spaced = False
        written += 0 < size < SHINGLE_LENGTH
        characters += lengths[text]
    return written


@kernel
def keep_distinct(keys: Longs, count: int, sizes: Longs) -> int:
    """Of sorted shingles, move the distinct hashes to the front, and count them by text."""
    kept, previous = 0, -1
    for place in range(count):
        key = keys[place]
        keys[kept], is_new = key & LOW_HALF, key != previous
        sizes[key >> 32] += is_new
        kept, previous = kept + is_new, key
    return kept


@kernel
def write_codes(sets: SetTable, banding: Banding, first: int, end: int, hashes: Ints, lows: Floats) -> None:
    """`hashes` has room for the largest set, and `lows` is as long as the factors."""
    for number in range(first, end):
        keys, size = sets.keys + sets.starts[number], sets.sizes[number]
        for place in range(size):
            hashes[place] = scrambled(keys[place])
        for start in range(0, banding.bands * banding.width, HASHES_TOGETHER):
            factors, more_factors = load(banding.factors + start), load(banding.factors + (start + LANES))
            low = more_low = float_lanes(math.inf)
            for place in range(size):
                low = minimum(low, to_floats(factors * hashes[place]))
                more_low = minimum(more_low, to_floats(more_factors * hashes[place]))
            store(lows + start, low)
            store(lows + (start + LANES), more_low)
        for band in range(banding.bands):
            code = 0
            for place in range(band * banding.width, (band + 1) * banding.width):
                code = scrambled(code + as_ints(lows)[place])
            banding.codes[number * banding.bands + band] = code


@inline
def set_distance(sets: SetTable, one: int, other: int, radius: float) -> tuple[float, int]:
    left, right = sets.keys + sets.starts[one], sets.keys + sets.starts[other]
    return jaccard(left, sets.sizes[one], right, sets.sizes[other], radius)


@kernel
def measure_sets(sets: SetTable, left: Longs, right: Longs, count: int, distances: Doubles) -> None:
    for place in range(count):
        distances[place] = set_distance(sets, left[place], right[place], 1.0)[0]


@inline
def _met_before(banding: Banding, band: int, one: int, other: int) -> bool:
    ones, others = banding.codes + one * banding.bands, banding.codes + other * banding.bands
    has_met = False
    for earlier in range(band):
        has_met |= ones[earlier] == others[earlier]
    return has_met


@kernel
def scan_band(sets: SetTable, banding: Banding, band: int, walk: Walk) -> None:
    """Measure the sets that share this band's code and no earlier one."""
    for entry in range(walk.entry, walk.count):
        if not goes_on(walk, entry):
            return
        one, earlier = row_of(walk, entry), partner(walk, entry, entry - 1)
        while earlier >= 0:
            other, distance, steps = row_of(walk, earlier), math.nan, 0
            if not _met_before(banding, band, one, other):
                distance, steps = set_distance(sets, one, other, walk.radius)
            walk.links.steps += 2 * steps
            earlier = settle(walk, entry, earlier, distance)
