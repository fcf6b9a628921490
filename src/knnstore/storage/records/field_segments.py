"""Metadata by field: the stored segments, and the columns that filters make of them.

A segment is the stored form of one field over one batch of rows: the msgpack list
[first_row, offsets, values, deferred]. `offsets` counts rows from `first_row`, and is nil if they are
consecutive. `deferred` lists the positions in `values` that hold nil in place of a bulky value, which
is read from the row's metadata when a filter first names the field.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.lmdb.snapshot import Change, Snapshot
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import FIELD_PREFIX, key_number, numbered
from knnstore.values.extensions import pack, unpack
from knnstore.values.field_column import Column
from knnstore.values.field_paths import heads
from knnstore.values.metadata import FILLED

_BULKY_LENGTH = 128
_SMALL_TYPES = frozenset({int, float, bool, type(None)})


def catalogue_fields(change: Change, records: Records) -> None:
    """Write segments for the rows from `catalogued` on, each filed under its field and its last row."""
    if not records.state.has_metadata:
        return
    for rows in records.chunks(np.arange(records.state.catalogued, records.rows)):
        first_row = int(rows[0])
        for field, (offsets, values) in _by_field(_metadata(records, rows)).items():
            deferred = _bulky_positions(values)
            for position in deferred:
                values[position] = None
            segment = numbered(b"", first_row) + pack([first_row, offsets, values, deferred])
            change.put(numbered(_field_prefix(field), int(rows[-1])), segment)


def load_field(column: Column, snapshot: Snapshot, records: Records, start: int) -> None:
    """Extend a column with the rows from `start` on."""
    field = column.field
    if start < records.state.catalogued:
        names = [field] if field == FILLED else [field, *heads(field)]
        segments = heapq.merge(*(_segments(snapshot, name, start) for name in names), key=itemgetter(0))
        for last_row, group in groupby(segments, itemgetter(0)):
            batch = {name: payload for _, name, payload in group}
            if key_number(next(iter(batch.values()))[:4]) < start:
                _load_from_heap(column, records, start, last_row + 1)
            elif batch.keys() == {field}:
                column.extend(*_decoded(records, field, batch[field]))
            else:
                dicts: dict[int, dict] = defaultdict(dict)
                for name, payload in batch.items():
                    for row, value in zip(*_decoded(records, name, payload), strict=True):
                        dicts[row][name] = value
                rows = sorted(dicts)
                column.extend_from(rows, [dicts[row] for row in rows])
    _load_from_heap(column, records, max(start, records.state.catalogued), records.rows)


def _segments(snapshot: Snapshot, field: Any, start: int) -> Iterator[tuple[int, Any, bytes]]:
    for key, payload in snapshot.items(None, _field_prefix(field), numbered(b"", start)):
        yield key_number(key), field, payload


def _decoded(records: Records, field: Any, payload: bytes) -> tuple[Sequence[int], list]:
    first_row, offsets, values, deferred = unpack(payload[4:])
    rows = range(first_row, first_row + len(values)) if offsets is None else [first_row + at for at in offsets]
    if deferred:
        fetched = _metadata(records, np.array([rows[position] for position in deferred], np.int64))
        for position, fields in zip(deferred, fetched, strict=True):
            values[position] = fields.get(field)
    return rows, values


def _by_field(dicts: Sequence[dict]) -> dict[str, tuple[list[int] | None, list]]:
    fields = dict.fromkeys(chain.from_iterable(dicts))
    if sum(map(len, dicts)) == len(fields) * len(dicts):
        return {field: (None, list(map(itemgetter(field), dicts))) for field in fields}
    gathered: dict[str, Any] = defaultdict(lambda: ([], []))
    for offset, row in enumerate(dicts):
        for field, value in row.items():
            offsets, values = gathered[field]
            offsets.append(offset)
            values.append(value)
    return gathered


def _bulky_positions(values: list) -> list[int]:
    types = set(map(type, values))
    if types <= _SMALL_TYPES:
        return []
    if types == {str}:
        return np.flatnonzero(np.fromiter(map(len, values), np.int64, len(values)) > _BULKY_LENGTH).tolist()
    return [at for at, value in enumerate(values) if type(value) not in _SMALL_TYPES and _is_bulky(value)]


def _is_bulky(value: Any) -> bool:
    if type(value) is str:
        return len(value) > _BULKY_LENGTH
    return (hasattr(value, "__len__") and len(value) > _BULKY_LENGTH) or len(pack(value)) > _BULKY_LENGTH


def _load_from_heap(column: Column, records: Records, start: int, stop: int) -> None:
    if records.state.has_metadata and start < stop:
        for rows in records.chunks(np.arange(start, stop)):
            column.extend_from(rows.tolist(), _metadata(records, rows))


def _metadata(records: Records, rows: np.ndarray) -> list[dict]:
    """Damage to a dead row stops nothing, so that deleting a damaged point is a cure."""
    try:
        return records.metadata(rows, marks=True)
    except DamagedError:
        readable = iter(records.metadata(rows[records.are_alive(rows)], marks=True))
        return [next(readable) if is_alive else {} for is_alive in records.are_alive(rows)]


def _field_prefix(field: Any) -> bytes:
    # No UTF-8 holds the byte 255.
    name = b"\xff" + FILLED if field == FILLED else field.encode(errors="surrogatepass")
    return FIELD_PREFIX + blake2b(name, digest_size=16).digest()
