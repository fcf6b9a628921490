"""Pairs of sets by MinHash. Two sets agree on their least hash with a chance equal to their Jaccard similarity."""

import math
from typing import Any

import numpy as np

from knnstore.kernels.forest import Links, root, write_link
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import LANES, float_lanes, load, minimum, store, to_floats
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct, as_ints

HASHES_TOGETHER = 2 * LANES
SHINGLE_LENGTH = 5
UNKNOWN_CHARACTER, SPACING, SIGNIFICANT = range(3)

_FIRST_FACTOR, _SECOND_FACTOR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_LOW_HALF = 0xFFFFFFFF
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


class BandScan(Struct):
    sets: SetTable
    banding: Banding
    radius: float
    links: Links
    runs: Longs  # for each entry, the first of those just before it that are all in its group
    entry: int  # where to go on


@inline
def _scrambled(value: int) -> int:
    """Unsigned, since a signed product may not overflow."""
    half = np.uint64(32)
    bits: Any = np.uint64(value) * _FIRST_FACTOR
    bits = (bits ^ bits >> half) * _SECOND_FACTOR
    bits = (bits ^ bits >> half) * _SECOND_FACTOR
    return int(np.int64(bits ^ bits >> half))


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
                keys[written] = text << 32 | _scrambled(_scrambled(older) ^ newer) & _LOW_HALF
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
        keys[kept], is_new = key & _LOW_HALF, key != previous
        sizes[key >> 32] += is_new
        kept, previous = kept + is_new, key
    return kept


@kernel
def write_codes(sets: SetTable, banding: Banding, first: int, end: int, hashes: Ints, lows: Floats) -> None:
    """`hashes` has room for the largest set, and `lows` is as long as the factors."""
    for number in range(first, end):
        keys, size = sets.keys + sets.starts[number], sets.sizes[number]
        for place in range(size):
            hashes[place] = _scrambled(keys[place])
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
                code = _scrambled(code + as_ints(lows)[place])
            banding.codes[number * banding.bands + band] = code


@routine
def _distance(sets: SetTable, one: int, other: int, radius: float) -> tuple[float, int]:
    """Jaccard's, or infinity once it is sure to exceed the radius; and the steps that this took."""
    left, right = sets.keys + sets.starts[one], sets.keys + sets.starts[other]
    left_size, right_size = sets.sizes[one], sets.sizes[other]
    both = left_size + right_size
    most_unshared = int(both * radius / (2.0 - radius)) + 1
    at_left = at_right = shared = 0
    while at_left < left_size and at_right < right_size:
        if at_left + at_right - 2 * shared + abs(left_size - at_left - right_size + at_right) > most_unshared:
            return math.inf, at_left + at_right
        here, there = left[at_left], right[at_right]
        at_left, at_right, shared = at_left + (here <= there), at_right + (there <= here), shared + (here == there)
    return (both - 2 * shared) / max(both - shared, 1), both


@kernel
def measure_sets(sets: SetTable, left: Longs, right: Longs, count: int, distances: Doubles) -> None:
    for place in range(count):
        distances[place] = _distance(sets, left[place], right[place], 1.0)[0]


@inline
def _met_before(banding: Banding, band: int, one: int, other: int) -> bool:
    ones, others = banding.codes + one * banding.bands, banding.codes + other * banding.bands
    has_met = False
    for earlier in range(band):
        has_met |= ones[earlier] == others[earlier]
    return has_met


@kernel
def scan_band(scan: BandScan, band: int, entries: Longs, count: int, most_steps: int) -> bool:
    """Compare the sets that share this band's code and no earlier one. Returns whether that is finished.

    `entries` are sorted, and each is a code above a set's number. The links have room for at least `count`.
    """
    links, forest = scan.links, scan.links.forest
    links.count = links.steps = 0
    for entry in range(scan.entry, count):
        if links.steps > most_steps or links.count + entry > links.capacity:
            scan.entry = entry
            return False
        one, earlier, scan.runs[entry] = entries[entry] & _LOW_HALF, entry - 1, entry
        while earlier >= 0 and entries[earlier] >> 32 == entries[entry] >> 32:
            other = entries[earlier] & _LOW_HALF
            links.steps += 8
            if links.has_forest and root(forest, one) == root(forest, other):
                if scan.runs[entry] == earlier + 1:
                    scan.runs[entry] = scan.runs[earlier]
                earlier = scan.runs[earlier] - 1
                continue
            if not _met_before(scan.banding, band, one, other):
                distance, steps = _distance(scan.sets, one, other, scan.radius)
                links.steps += 2 * steps
                if distance <= scan.radius:
                    write_link(links, one, other, distance)
                    if links.has_forest:
                        continue  # now in one group, whose run is then skipped
            earlier -= 1
    scan.entry = 0
    return True
