"""The text field of a store's rows, as segments of posting lists."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index.keywords.analyzer import Analyzer
from knnstore.index.keywords.characters import normalized
from knnstore.index.postings.levels import Scoring
from knnstore.index.postings.segment import Segment
from knnstore.index.postings.stored import Postings
from knnstore.kernels.bm25 import K1, B
from knnstore.kernels.postings import SEGMENT_ROWS
from knnstore.kernels.words import terms_of_lines
from knnstore.storage import Records
from knnstore.values.field_paths import LIST_TYPES, reached

_MOST_HEAP_BYTES = 32 << 20  # for one segment; it bounds the memory of a build
_ROWS_UNPACKED = 512  # at a time, so that their dicts die young


def _segments(records: Records, first_row: int) -> Iterator[Segment]:
    """Of the rows from `first_row` on. Dead rows count as having no text."""
    heap_ends = records.table["heap_end"]
    while first_row < records.rows:
        ends = heap_ends[first_row : first_row + SEGMENT_ROWS]
        end_row = first_row + max(int(np.count_nonzero(ends <= ends[0] + np.uint64(_MOST_HEAP_BYTES))), 1)
        yield _segment(records, first_row, end_row)
        first_row = end_row


WORDS = Postings("postings", "Indexing words", _segments, Scoring(saturation=1.0, offset=K1 * (1 - B), per_mean=K1 * B))


def _segment(records: Records, first_row: int, end_row: int) -> Segment:
    rows = np.arange(first_row, end_row)
    rows = rows[records.are_alive(rows)]
    texts: list[bytes] = []
    for start in range(0, len(rows), _ROWS_UNPACKED):
        texts += _texts(records, rows[start : start + _ROWS_UNPACKED])
    analyzer = Analyzer(records.settings.language, np.fromiter(map(len, texts), np.int64, len(texts)))
    stems, word_counts = analyzer.stems(b"".join(texts)), analyzer.splitter.word_counts
    terms = np.empty(stems.count(b"\n") + 1, np.int64)
    terms_of_lines(stems, len(stems), terms)
    lengths, rows = np.zeros(end_row - first_row, np.float32), (rows - first_row).astype(np.uint16)
    lengths[rows] = word_counts
    rows = rows.repeat(word_counts)
    which = analyzer.splitter.numbers[: len(rows)]
    return Segment.of_pairs(first_row, lengths, terms, which, rows, np.ones(1))


def _texts(records: Records, rows: np.ndarray) -> list[bytes]:
    """A damaged point has no text, so that it stops neither searches nor upkeep. `verify` names it."""
    field = records.settings.text
    assert field is not None
    try:
        dicts = records.metadata(rows, marks=True)
    except DamagedError:
        return [b""] if len(rows) == 1 else [text for row in rows[:, None] for text in _texts(records, row)]
    return [
        normalized(value if type(value := fields.get(field)) is str else _joined(reached(fields, field)))
        for fields in dicts
    ]


def _joined(value: Any) -> str:
    """A list's texts in turn. A whole number counts as its digits, since a code may have been read as one."""
    if type(value) in LIST_TYPES:
        return "\n".join(map(_joined, value))
    if type(value) is float and value.is_integer():  # as pandas holds a column of integers that has gaps
        value = int(value)
    return str(value) if type(value) in (str, int) else ""
