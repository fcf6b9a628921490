"""Pairs of bit vectors that agree under some mask."""

import math

from knnstore.kernels.bit_tiles import differing_bits
from knnstore.kernels.collisions import Walk, goes_on, partner, row_of, settle
from knnstore.kernels.hashing import scrambled
from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.memory import Longs, Struct, prefetch

_ENTRIES_AHEAD = 16


class MaskedBits(Struct):
    vectors: Longs
    words: int  # of a row, and of a mask
    masks: Longs


@kernel
def write_entries(bits: MaskedBits, band: int, rows: Longs, count: int, entries: Longs) -> None:
    mask = bits.masks + band * bits.words
    for place in range(count):
        vector, code = bits.vectors + rows[place] * bits.words, 0
        for word in range(bits.words):
            code = scrambled(code ^ vector[word] & mask[word])
        entries[place] = code >> 32 << 32 | rows[place]


@inline
def _first_band(bits: MaskedBits, last: int, one: Longs, other: Longs) -> int:
    """Up to the last, under whose mask the two agree; or -1."""
    for band in range(last + 1):
        mask, differences = bits.masks + band * bits.words, 0
        for word in range(bits.words):
            differences |= (one[word] ^ other[word]) & mask[word]
        if not differences:
            return band
    return -1


@kernel
def scan_masked(bits: MaskedBits, band: int, walk: Walk) -> None:
    """Link the rows that agree under this band's mask and no earlier one."""
    vectors, words = bits.vectors, bits.words
    for entry in range(walk.entry, walk.count):
        if not goes_on(walk, entry):
            return
        prefetch(vectors + row_of(walk, min(entry + _ENTRIES_AHEAD, walk.count - 1)) * words)
        one, earlier = vectors + row_of(walk, entry) * words, partner(walk, entry, entry - 1)
        while earlier >= 0:
            other = vectors + row_of(walk, earlier) * words
            distance = 1.0 * differing_bits(one, other, words)
            walk.links.steps += words
            if distance <= walk.radius and _first_band(bits, band, one, other) != band:
                distance = math.nan
            earlier = settle(walk, entry, earlier, distance)
