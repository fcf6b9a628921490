"""From IDs to rows.

Catalogued rows are listed in blocks of (key, row) sorted by key; a block is filed under the largest key it may hold.
The few newer rows are found by reading their keys. Nothing is removed on deletion: a match counts if its row lives.
"""

from bisect import bisect_right

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.lmdb.snapshot import Change, Snapshot
from knnstore.storage.records.records import Records
from knnstore.storage.records.rows import id_keys
from knnstore.storage.records.state import ID_PREFIX
from knnstore.values.ids import Ids, id_kind
from knnstore.values.ragged import spans

ENTRY = np.dtype([("key", "<i8"), ("row", "<u4")])
BLOCK_ENTRIES = 338  # one page
LARGEST_KEY = 2**63 - 1
CATALOGUE_ROWS = 1 << 22
UNSORTED_ROWS = 1 << 12


class UncataloguedKeys:
    """The keys of rows not yet in blocks. A long transaction's are kept in sorted runs of doubling size."""

    def __init__(self, first_row: int) -> None:
        self._sorted_through = first_row
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []

    def rows_with(self, records: Records, wanted: np.ndarray) -> list[np.ndarray]:
        if records.rows - self._sorted_through > UNSORTED_ROWS:
            rows = np.arange(self._sorted_through, records.rows, dtype=np.uint32)
            while self._runs and len(self._runs[-1][1]) <= 2 * len(rows):
                rows = np.concatenate([self._runs.pop()[1], rows])
            keys = records.keys[rows]
            order = np.argsort(keys)
            self._runs.append((keys[order], rows[order]))
            self._sorted_through = records.rows
        newest = records.keys[self._sorted_through :]
        is_wanted = wanted.take(wanted.searchsorted(newest), mode="clip") == newest
        return [self._sorted_through + is_wanted.nonzero()[0], *(_matches(*run, wanted) for run in self._runs)]


def find_rows(
    snapshot: Snapshot, records: Records, ids: Ids, uncatalogued: UncataloguedKeys | None = None
) -> np.ndarray:
    """The live row of each ID, or -1."""
    found = np.full(len(ids), -1)
    if not len(ids) or not records.live or id_kind(ids) != records.state.ids:
        return found
    wanted = np.sort(id_keys(ids))
    parts = (uncatalogued or UncataloguedKeys(records.state.catalogued)).rows_with(records, wanted)
    if records.state.catalogued:
        entries = _read_blocks(snapshot, wanted)[1]
        parts.append(_matches(entries["key"], entries["row"], wanted))
    rows = np.concatenate(parts)
    rows = rows[records.are_alive(rows)]
    if not len(rows):
        return found
    if isinstance(ids, list) or records.state.id_dtype != "int64":
        row_of = dict(zip(records.ids(rows).tolist(), rows.tolist(), strict=True))
        return np.array([row_of.get(name, -1) for name in (ids if isinstance(ids, list) else ids.tolist())])
    keys = records.keys[rows]
    order = np.argsort(keys)
    nearest = order.take(keys[order].searchsorted(ids), mode="clip")
    return np.where(keys[nearest] == ids, rows[nearest], found)


def catalogue_ids(change: Change, records: Records) -> None:
    """Move the live rows from `catalogued` on into the blocks."""
    if not records.state.catalogued:
        change.put(_block_key(LARGEST_KEY), b"")
    for start in range(records.state.catalogued, records.rows, CATALOGUE_ROWS):
        stop = min(start + CATALOGUE_ROWS, records.rows)
        bounds, old = _read_blocks(change, np.sort(records.keys[start:stop]))
        rows = np.concatenate([old["row"], np.arange(start, stop, dtype=np.uint32)])
        keys = np.concatenate([old["key"], records.keys[start:stop]])
        order = np.argsort(keys)
        order = order[records.are_alive(rows[order])]
        keys, entries = keys[order], np.empty(len(order), ENTRY)
        entries["key"], entries["row"] = keys, rows[order]
        _write_blocks(change, bounds, keys, entries)


def _write_blocks(change: Change, bounds: list[int], keys: np.ndarray, entries: np.ndarray) -> None:
    start = 0
    for bound, stop in zip(bounds, keys.searchsorted(bounds, "right").tolist(), strict=True):
        for pieces_left in range(-(-(stop - start) // BLOCK_ENTRIES), 1, -1):
            # Equal keys stay in one block.
            cut_key = int(keys[start + (stop - start) // pieces_left - 1])
            cut = int(keys.searchsorted(cut_key, "right"))
            if start < cut < stop:
                change.put(_block_key(cut_key), entries[start:cut].tobytes())
                start = cut
        change.put(_block_key(bound), entries[start:stop].tobytes())
        start = stop


def _read_blocks(snapshot: Snapshot, sorted_keys: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The bounds and the joined entries of the blocks that these keys belong in."""
    bounds, payloads, position = [], [], 0
    while position < len(sorted_keys):
        block = next(snapshot.items(None, ID_PREFIX, _block_key(int(sorted_keys[position]))[1:]), None)
        if block is None:
            raise DamagedError(f"{snapshot.environment.data_path} is damaged: a block of IDs is missing")
        bounds.append(int.from_bytes(block[0][1:], "big") - 2**63)
        payloads.append(block[1])
        position = max(position + 1, bisect_right(sorted_keys.data, bounds[-1], position))
    return bounds, np.frombuffer(b"".join(payloads), ENTRY)


def _block_key(bound: int) -> bytes:
    return ID_PREFIX + (bound + 2**63).to_bytes(8, "big")


def _matches(sorted_keys: np.ndarray, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    sorted_keys = np.ascontiguousarray(sorted_keys)
    first = sorted_keys.searchsorted(wanted)
    counts = sorted_keys.searchsorted(wanted, "right") - first
    return rows[spans(first, counts) if counts.any() else first[:0]].astype(np.int64)
