"""Posting lists: for each term, the rows that have it, with a positive weight. Their making, and finding one.

A term is a well-mixed 64-bit code. `index/postings/segment.py` has the layout. Segments are read in place with no
checksum tested, so every number from one is bounded before it is used as a position.
"""

from knnstore.kernels.language.compiler import inline, kernel
from knnstore.kernels.language.memory import Bytes, Floats, Ints, Longs, Shorts, Struct, as_floats, as_ints

SEGMENT_ROWS = 1 << 16

# A term's entry in a segment, in 32-bit words. The term itself takes the first two.
ENTRY_WORDS = 6
START, SIZE, PEAK, SPARSITY = 2, 3, 4, 5
ABSENT = -1

_ROUNDED_DOWN = 1 - 2.0**-22  # even after a conversion to float32


class Lists(Struct):
    """One segment: the lists of a run of rows, which they count from `first_row`."""

    first_row: int
    row_count: int
    term_count: int
    posting_count: int
    bucket_count: int
    buckets: Ints  # where each bucket's entries start
    entries: Longs
    lengths: Floats  # of each row
    weights: Floats
    rows: Shorts
    has_dead: bool  # whether a list holds a row that has died


@inline
def entry_of(lists: Lists, term: int) -> int:
    bucket = ((term >> 32) + (1 << 31)) * lists.bucket_count >> 32
    for entry in range(max(lists.buckets[bucket], 0), min(lists.buckets[bucket + 1], lists.term_count)):
        if lists.entries[entry * (ENTRY_WORDS // 2)] == term:
            words = as_ints(lists.entries) + entry * ENTRY_WORDS
            is_sound = words[START] >= 0 and 0 < words[SIZE] <= lists.posting_count - words[START]
            return entry if is_sound else ABSENT
    return ABSENT


@inline
def entry_words(lists: Lists, entry: int) -> Ints:
    return as_ints(lists.entries) + entry * ENTRY_WORDS


@inline
def row_at(rows: Shorts, place: int) -> int:
    return rows[place] & 0xFFFF


@inline
def live_size(lists: Lists, entry: int, alive: Bytes, alive_length: int) -> int:
    """How many rows of a list are alive. Rows past `alive` are."""
    words = entry_words(lists, entry)
    size, rows = words[SIZE], lists.rows + words[START]
    if not lists.has_dead:
        return size
    live = 0
    for place in range(size):
        row = lists.first_row + row_at(rows, place)
        live += row >= alive_length or alive[row] != 0
    return live


@kernel
def count_postings(numbers: Ints, rows: Shorts, count: int, latest: Ints, sizes: Ints) -> None:
    """Pair i puts `rows[i]` on list `numbers[i]`. A list's rows ascend, and may repeat. `latest` starts as -1."""
    for pair in range(count):
        number, row = numbers[pair], row_at(rows, pair)
        sizes[number] += latest[number] != row
        latest[number] = row


@kernel
def fill_postings(lists: Lists, numbers: Ints, rows: Shorts, weights: Floats, count: int, ends: Ints) -> None:
    """The same pairs again, into zeroed lists. A repeated row's weights add up.

    `ends` has two numbers a list: where it starts, and -1.
    """
    listed_rows, listed_weights = lists.rows, lists.weights
    for pair in range(count):
        end, row = ends + 2 * numbers[pair], row_at(rows, pair)
        place = end[0] - (end[1] == row)
        end[0], end[1] = place + 1, row
        listed_rows[place] = row
        listed_weights[place] += weights[pair]


@kernel
def note_extremes(lists: Lists) -> None:
    """Give each entry its list's largest weight and least length per weight, which together bound its scores."""
    rows, weights, lengths = lists.rows, lists.weights, lists.lengths
    for entry in range(lists.term_count):
        words = entry_words(lists, entry)
        peak, sparsity = 0.0, 1e38
        for place in range(words[START], words[START] + words[SIZE]):
            weight = weights[place]
            peak, sparsity = max(peak, weight), min(sparsity, lengths[row_at(rows, place)] / weight)
        as_floats(words)[PEAK], as_floats(words)[SPARSITY] = peak, sparsity * _ROUNDED_DOWN
