"""Metadata by field: the stored segments, and the columns and selections that filters make of them."""

import threading
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.lmdb.snapshot import Change, Snapshot
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import FIELD_PREFIX, key_number, numbered
from knnstore.values.field_column import Column, encode_segment
from knnstore.values.filters import Filter

CACHED_COLUMNS = 64
CACHED_SELECTIONS = 8


class Selection(NamedTuple):
    """The live rows that a query may return: sorted, and as a mask over all rows."""

    rows: np.ndarray
    mask: np.ndarray


def catalogue_fields(change: Change, records: Records) -> None:
    """Write segments for the rows from `catalogued` on, each filed under its field and its last row."""
    if not records.state.has_metadata:
        return
    for rows in records.chunks(np.arange(records.state.catalogued, records.rows)):
        first_row = int(rows[0])
        for field, segment in encode_segment(first_row, _metadata(records, rows)).items():
            change.put(numbered(_field_prefix(field), int(rows[-1])), numbered(b"", first_row) + segment)


def matching_uncommitted(records: Records, first_row: int, where: Filter) -> np.ndarray:
    """The rows from `first_row` on that match, dead or alive."""
    columns = {field: Column(field) for field in where.fields}
    for column in columns.values():
        _extend_from_heap(column, records, first_row, records.rows)
    return first_row + np.flatnonzero(where.mask(columns, records.rows)[first_row:])


class ColumnCache:
    """The columns of one generation. Each is loaded when first filtered on, and then only grows."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[Column, int]] = {}
        self._selections: dict[Filter, tuple[int, Selection]] = {}
        self._lock = threading.Lock()

    def select(self, snapshot: Snapshot, records: Records, where: Filter) -> Selection:
        cached = self._selections.get(where)
        if cached is not None and cached[0] == records.state.commit:
            return cached[1]
        with self._lock:
            columns = {field: self._column(snapshot, records, field) for field in where.fields}
        mask = where.mask(columns, records.rows)
        if records.alive is not None:
            mask[: len(records.alive)] &= records.alive
        selection = Selection(mask.nonzero()[0], mask)
        with self._lock:
            _remember(self._selections, where, (records.state.commit, selection), CACHED_SELECTIONS)
        return selection

    def _column(self, snapshot: Snapshot, records: Records, field: str) -> Column:
        # Out of the cache while it grows, so that an interrupted load is not kept.
        column, loaded = self._columns.pop(field) if field in self._columns else (Column(field), 0)
        if loaded < records.state.catalogued:
            for key, payload in snapshot.items(None, _field_prefix(field), numbered(b"", loaded)):
                if key_number(payload[:4]) >= loaded:
                    column.extend(payload[4:], partial(_only_field, field, records))
                else:
                    _extend_from_heap(column, records, loaded, key_number(key) + 1)
            loaded = records.state.catalogued
        _extend_from_heap(column, records, loaded, records.rows)
        _remember(self._columns, field, (column, max(loaded, records.rows)), CACHED_COLUMNS)
        return column


def _extend_from_heap(column: Column, records: Records, start: int, stop: int) -> None:
    if records.state.has_metadata and start < stop:
        for rows in records.chunks(np.arange(start, stop)):
            column.extend_from(int(rows[0]), _metadata(records, rows))


def _metadata(records: Records, rows: np.ndarray) -> list[dict]:
    """Damage to a dead row stops nothing, so that deleting a damaged point is a cure."""
    try:
        return records.metadata(rows)
    except DamagedError:
        readable = iter(records.metadata(rows[records.are_alive(rows)]))
        return [next(readable) if is_alive else {} for is_alive in records.are_alive(rows)]


def _only_field(field: str, records: Records, rows: np.ndarray) -> list[dict]:
    return [{field: fields.get(field)} for fields in _metadata(records, rows)]


def _field_prefix(field: str) -> bytes:
    return FIELD_PREFIX + blake2b(field.encode(errors="surrogatepass"), digest_size=16).digest()


def _remember(cache: dict, key: object, value: object, limit: int) -> None:
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > limit:
        del cache[next(iter(cache))]
