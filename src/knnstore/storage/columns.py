"""The columns that filters name, kept in memory: metadata fields, and a table's IDs, targets and number features."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np

from knnstore.storage.lmdb.snapshot import Snapshot
from knnstore.storage.records.field_segments import load_field
from knnstore.storage.records.id_blocks import find_rows
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import ATTRIBUTES_KEY
from knnstore.values.conditions import LOCAL_DATE, SPELLED, Condition, condition
from knnstore.values.field_column import Column
from knnstore.values.filters import Filter
from knnstore.values.groups import Groups
from knnstore.values.metadata import FILLED, unpack
from knnstore.values.scales import SYMBOL
from knnstore.values.table_layout import Place, table_places
from knnstore.values.vectors import query_dtype

CACHED_COLUMNS = 64
CACHED_SELECTIONS = 8


class Selection:
    """The live rows that a query may return, as a mask over all rows."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask, self.count = mask, int(np.count_nonzero(mask))

    @cached_property
    def rows(self) -> np.ndarray:
        """Sorted. Listing many takes longer than a search among them."""
        return self.mask.nonzero()[0]


class ColumnCache:
    """The columns of one generation's rows from `first_row` on. Each is loaded when first named, and only grows."""

    def __init__(self, first_row: int = 0) -> None:
        self._first_row = first_row
        self._columns: dict[Any, tuple[Column, int]] = {}
        self._selections: dict[Filter, tuple[int, Selection]] = {}
        self._groups: dict[tuple[str, Place | None], Groups] = {}
        self._places: tuple[int, dict[str, Place]] = -1, {}
        self._lock = threading.Lock()

    def select(self, snapshot: Snapshot, records: Records, where: Filter) -> Selection:
        cached = self._selections.get(where)
        if cached is not None and cached[0] == records.state.commit:
            return cached[1]
        places = self._table_places(snapshot, records)
        mask = where.mask(lambda test, _: self.passing(snapshot, records, places.get(test.field), test))
        if records.alive is not None:
            mask[: len(records.alive)] &= records.alive
        selection = Selection(mask)
        with self._lock:
            _remember(self._selections, where, (records.state.commit, selection), CACHED_SELECTIONS)
        return selection

    def groups(self, snapshot: Snapshot, records: Records, field: str) -> Groups:
        """The rows by their value of a field, or of the table's column of that name."""
        place, rows = self._table_places(snapshot, records).get(field), records.rows
        groups = self._groups.get((field, place))
        if groups is not None and groups.rows >= rows:
            return groups
        with self._lock:
            groups = self._groups.get((field, place), Groups())
            _remember(self._groups, (field, place), groups, CACHED_COLUMNS)
        with groups.lock:
            if (start := groups.rows) < rows:
                own = self._column(field, load_field, snapshot, records)
                numbers = groups.numbered(own, rows)
                if place is not None:
                    has_cell = self.passing(snapshot, records, place, Condition(field, "$exists"))
                    cells = groups.numbered(self._column(place, _load_place, snapshot, records), rows)
                    numbers = np.where((has_cell & ~own.present((), rows))[start:], cells, numbers)
                groups.append(numbers)
        return groups

    def passing(
        self, snapshot: Snapshot, records: Records, place: Place | None, test: Condition, blank: bool | None = None
    ) -> np.ndarray:
        """Which rows pass, dead or alive. A point's own field of the name comes before the table's column at `place`.

        `blank` says whether to take a cell in doubt for a blank one. None takes what is likelier.
        """
        rows = records.rows
        own = self._column(test.field, load_field, snapshot, records)
        mask = test.mask(own, rows)
        if place is None or not rows:
            return mask
        if place.part == "vectors":
            passed = self._passing_feature(snapshot, records, place, test, blank)
        elif (passed := _passing_text_ids(snapshot, records, place, test)) is None:
            passed = test.mask(self._column(place, _load_place, snapshot, records), rows)
        return mask | (passed & ~own.present((), rows))

    def _table_places(self, snapshot: Snapshot, records: Records) -> dict[str, Place]:
        commit, places = self._places
        if commit != records.state.commit:
            places = table_places(unpack(snapshot.get(ATTRIBUTES_KEY) or b""))
            self._places = records.state.commit, places
        return places

    def _passing_feature(
        self, snapshot: Snapshot, records: Records, place: Place, test: Condition, blank: bool | None
    ) -> Any:
        rows, dtype, fill = records.rows, query_dtype(records.settings.dtype), place.unmarked_fill
        cells, marks = (
            self._column(place, _load_place, snapshot, records),
            self._column(FILLED, load_field, snapshot, records),
        )
        passed = (test if test.name == "$exists" else test.rounded(dtype)).mask(cells, rows)
        passed &= ~condition(FILLED, "$in", [test.field]).mask(marks, rows)
        # A mean such as 133.333... is seldom a real cell, but one such as 2.5 often is.
        if fill is not None and (float(f"{fill:.6g}") != fill if blank is None else blank):
            passed &= ~condition(test.field, "$in", [fill]).rounded(dtype).mask(cells, rows)
        return passed

    def _column(
        self, key: Any, load: Callable[[Column, Snapshot, Records, int], None], snapshot: Snapshot, records: Records
    ) -> Column:
        with self._lock:
            # Out of the cache while it grows, so that an interrupted load is not kept.
            column, loaded = self._columns.pop(key) if key in self._columns else (Column(key), self._first_row)
            if loaded < records.rows:
                load(column, snapshot, records, loaded)
            _remember(self._columns, key, (column, max(loaded, records.rows)), CACHED_COLUMNS)
        return column


def _load_place(column: Column, snapshot: Snapshot, records: Records, start: int) -> None:
    place, rows, kind = column.field, np.arange(start, records.rows), records.state.targets
    if place.part == "vectors":
        if place.coordinate < (records.settings.dim or math.inf):
            cells = records.settings.kind.column(records.vectors_in_order[start:], place.coordinate)
            column.extend_numbers(rows, cells if cells.dtype.kind == "f" else cells.astype(np.int64))
    elif place.part == "ids":
        if records.int_ids is None:
            column.extend(rows.tolist(), records.ids(rows).tolist())
        else:
            column.extend_numbers(rows, records.int_ids[start:])
    elif kind in ("str", "bool"):
        distinct, positions = np.unique(records.target_numbers(rows), return_inverse=True)
        column.extend_symbols(rows, records.named(distinct).tolist(), positions)
    elif kind is not None:
        column.extend_numbers(rows.repeat(records.state.target_width), records.target_numbers(rows).ravel())


def _passing_text_ids(snapshot: Snapshot, records: Records, place: Place, test: Condition) -> np.ndarray | None:
    """The tests that the ID table answers without every ID being read. None for the others."""
    kind, operands = records.state.ids, dict(test.operands)
    meets_dates = SPELLED in operands or LOCAL_DATE in operands
    if place.part != "ids" or kind == "int" or test.name not in ("$in", "$exists") or meets_dates:
        return None
    if test.name == "$exists":
        return np.full(records.rows, not operands or str in map(type, operands.get(SYMBOL, ())))
    mask = np.zeros(records.rows, bool)
    ids: list[Any] = []
    for text in operands.get(SYMBOL, ()):
        with suppress(ValueError):
            if type(text) is str and (kind == "str" or str(UUID(text)) == text):
                ids.append(text if kind == "str" else UUID(text))
    rows = find_rows(snapshot, records, ids)
    mask[rows[rows >= 0]] = True
    return mask


def _remember(cache: dict, key: object, value: object, limit: int) -> None:
    cache.pop(key, None)
    cache[key] = value
    if len(cache) > limit:
        del cache[next(iter(cache))]
