"""A store's sparse vectors or sets, as segments of posting lists."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.index.flat import kernel_rows
from knnstore.index.postings.levels import Scoring
from knnstore.index.postings.segment import MOST_POSTINGS, Segment
from knnstore.index.postings.stored import Postings
from knnstore.kernels.postings import SEGMENT_ROWS
from knnstore.kernels.ragged_rows import RaggedRows, list_postings
from knnstore.storage import Records
from knnstore.values.metrics import Metric, metric_number


def ragged_rows(vectors: Any, metric: Metric) -> RaggedRows:
    entry = vectors.entries.dtype
    return RaggedRows(
        entries=vectors.entries,
        entry_count=len(vectors.entries),
        value_bytes=entry["value"].itemsize if "value" in entry.names else 0,
        starts=vectors.starts,
        sizes=vectors.sizes,
        stride=vectors.starts.strides[0],
        metric=metric_number(metric),
    )


def _segments(records: Records, first_row: int) -> Iterator[Segment]:
    vectors = records.vectors_in_order
    while first_row < records.rows:
        ends = vectors.sizes[first_row : first_row + SEGMENT_ROWS].cumsum(dtype=np.int64)
        lengths = np.empty(max(int(np.count_nonzero(ends <= MOST_POSTINGS)), 1), np.float32)
        room = min(int(ends[len(lengths) - 1]), len(vectors.entries))
        terms, rows, weights = (np.empty(room, dtype) for dtype in (np.int64, np.uint16, np.float32))
        stored, live = ragged_rows(vectors, records.settings.metric), kernel_rows(records)
        count = list_postings(stored, live, first_row, len(lengths), room, lengths, terms, rows, weights)
        which = np.arange(count, dtype=np.int32)
        yield Segment.of_pairs(first_row, lengths, terms[:count], which, rows[:count], weights[:count])
        first_row += len(lengths)


KEYS = Postings("keys", "Indexing", _segments, Scoring(saturation=0.0, offset=1.0, per_mean=0.0))
