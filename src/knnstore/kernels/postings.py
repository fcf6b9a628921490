"""Posting lists: for each term, the rows that have it, with a positive weight. Their making, and finding one.

A term is a well-mixed 64-bit code. `index/postings/` has the layouts. Segments are read in place with no checksum
tested, so every number from one is bounded before it is used as a position.
"""

from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.memory import (
    Bytes,
    Floats,
    Ints,
    Longs,
    Shorts,
    Struct,
    as_floats,
    as_ints,
    float_with_bits,
)

SEGMENT_ROWS = 1 << 16
TOP_LEVEL = 255
ABSENT = -1

# A list that has this share of a segment's rows gets a level for every row, and others one for each posting.
# A processor adds about as many levels side by side in the time that it takes to add one at a given row.
ROWS_PER_POSTING = 16
TILE = 64  # the levels of every row are padded to a multiple of this, and so are the rows' lengths

_ONE, _SCALE_SHIFT = 127 << 23, 20  # a list's scale is a float32 of at most 1, in eight steps to the octave


class Lists(Struct):
    """One segment: the lists of a run of rows, which they count from `first_row`."""

    first_row: int
    row_count: int
    term_count: int
    posting_count: int
    level_count: int
    bucket_count: int
    buckets: Ints  # where each bucket's entries start
    entries: Longs  # for each term: itself, then where its postings and its levels start. The next entry ends them
    lengths: Floats  # of each row
    rows: Shorts
    weights: Bytes
    weight_bytes: int  # 1 for whole numbers, or 4 for floats


class Formula(Struct):
    """A posting of weight w in a row of length n has the share w / (saturation * w + offset + per_length * n)."""

    saturation: float
    offset: float
    per_length: float


@inline
def first_posting(lists: Lists, entry: int) -> int:
    return as_ints(lists.entries)[4 * entry + 2] + 0


@inline
def first_level(lists: Lists, entry: int) -> int:
    return as_ints(lists.entries)[4 * entry + 3] + 0


@inline
def size_of(lists: Lists, entry: int) -> int:
    return first_posting(lists, entry + 1) - first_posting(lists, entry)


@inline
def is_dense(lists: Lists, size: int) -> bool:
    return size * ROWS_PER_POSTING >= tiled(lists.row_count)


@inline
def tiled(count: int) -> int:
    return (count + TILE - 1) & -TILE


@inline
def _level_count(lists: Lists, size: int) -> int:
    """The list's scale comes before its levels."""
    return 1 + (tiled(lists.row_count) if is_dense(lists, size) else size)


@inline
def scale_of(byte: int) -> float:
    """What a level of a list stands for, in the segment's units. One large weight coarsens only its own list."""
    return float_with_bits(_ONE - (byte << _SCALE_SHIFT))


@inline
def row_at(rows: Shorts, place: int) -> int:
    return rows[place] & 0xFFFF


@inline
def share_at(lists: Lists, formula: Formula, posting: int, row: int) -> float:
    weight = 1.0 * (lists.weights[posting] if lists.weight_bytes == 1 else as_floats(lists.weights)[posting])
    return weight / (formula.saturation * weight + formula.offset + formula.per_length * lists.lengths[row])


@inline
def _is_sound(lists: Lists, entry: int) -> bool:
    posting, level, size = first_posting(lists, entry), first_level(lists, entry), size_of(lists, entry)
    fits = size <= lists.posting_count - posting and _level_count(lists, size) <= lists.level_count - level
    return fits and min(posting, level, size - 1) >= 0


@inline
def entry_of(lists: Lists, term: int) -> int:
    bucket = ((term >> 32) + (1 << 31)) * lists.bucket_count >> 32
    for entry in range(max(lists.buckets[bucket], 0), min(lists.buckets[bucket + 1], lists.term_count)):
        if lists.entries[2 * entry] == term:
            return entry if _is_sound(lists, entry) else ABSENT
    return ABSENT


class Pairs(Struct):
    """Pair i puts `rows[i]` on list `numbers[which[i]]`. A list's rows ascend, and may repeat."""

    count: int
    which: Ints
    numbers: Ints
    rows: Shorts
    weights: Floats
    weight_step: int  # 0 if the first weight is that of all


@kernel
def count_postings(pairs: Pairs, tallies: Ints) -> None:
    """`tallies` has two numbers a list: its size, from 0, and its last row, from -1."""
    which, numbers, rows = pairs.which, pairs.numbers, pairs.rows
    for pair in range(pairs.count):
        tally, row = tallies + 2 * numbers[which[pair]], row_at(rows, pair)
        tally[0], tally[1] = tally[0] + (tally[1] != row), row


@kernel
def fill_postings(pairs: Pairs, tallies: Ints, listed_rows: Shorts, sums: Floats) -> None:
    """Now each size in `tallies` starts where its list does. The weights of repeats add up in the zeroed `sums`."""
    which, numbers, rows, weights, step = pairs.which, pairs.numbers, pairs.rows, pairs.weights, pairs.weight_step
    for pair in range(pairs.count):
        tally, row = tallies + 2 * numbers[which[pair]], row_at(rows, pair)
        place = tally[0] - (tally[1] == row)
        tally[0], tally[1] = place + 1, row
        listed_rows[place] = row
        sums[place] += weights[pair * step]


@kernel
def place_levels(lists: Lists) -> int:
    """Complete the entries, and return how many levels they take."""
    count = 0
    for entry in range(lists.term_count):
        as_ints(lists.entries)[4 * entry + 3] = count
        count += _level_count(lists, size_of(lists, entry))
    return count


@kernel
def fill_levels(lists: Lists, formula: Formula, shares: Floats, levels: Bytes) -> float:
    """Round each share up to a whole number of levels, into zeroed `levels`. Returns the unit.

    `shares` has room for one more than the postings.
    """
    rows, last, largest = lists.rows, lists.row_count - 1, 0.0 if lists.posting_count else 1.0
    for posting in range(lists.posting_count):
        shares[posting] = share_at(lists, formula, posting, min(row_at(rows, posting), last))
        largest = max(largest, shares[posting])
    per_unit, peak = (TOP_LEVEL - 0.5) / largest, shares + lists.posting_count
    for entry in range(lists.term_count):
        if _is_sound(lists, entry):
            start, size = first_posting(lists, entry), size_of(lists, entry)
            own, by_row, most = levels + first_level(lists, entry), is_dense(lists, size), 0.0
            for place in range(size):
                most = max(most, shares[start + place])
            peak[0] = most / largest
            own[0] = min(max(_ONE - as_ints(peak)[0] >> _SCALE_SHIFT, 0), 255)
            per_level = per_unit / scale_of(own[0])
            for place in range(size):
                level = int(shares[start + place] * per_level) + 1
                own[1 + (min(row_at(rows, start + place), last) if by_row else place)] = level
    return 1 / per_unit
