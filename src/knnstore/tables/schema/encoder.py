"""From chunks of a table to vectors, IDs, targets and metadata."""

import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import compress
from typing import Any
from uuid import UUID

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import (
    BOOLEANS,
    PLAIN_INTEGER,
    CellReader,
    as_list,
    builtin_value,
    is_dash,
    is_numeric_array,
)
from knnstore.tables.schema.columns import Feature, Schema
from knnstore.tables.table import Chunk, Table
from knnstore.tables.vector_cells import vector_block, vector_of
from knnstore.values.limits import EXACT_IN_FLOAT, LARGEST_ID, SMALLEST_ID
from knnstore.values.messages import counted, listed, quoted
from knnstore.values.metadata import with_filled

_MOST_UNSEEN_NAMED = 20


class VectorEncoder:
    """Makes the vectors of a table's rows, and notes what it had to fill in and what is unlike the store."""

    def __init__(self, table: Table, features: list[tuple[Feature, int]]) -> None:
        self._table, self._features = table, features
        self._reader = CellReader.of(table)
        self.positions = [position for _, position in features]
        self._filled: Counter[str] = Counter()
        self._unseen_count = 0
        self._unseen: dict[str, None] = {}
        self._far: dict[str, str] = {}
        # The rows of the last chunk that were filled, by column.
        self._blanks: dict[str, list[int]] = {}
        self._bounds = {feature.name: feature.bounds for feature, _ in features if feature.bounds}

    def vectors(self, chunk: Chunk) -> np.ndarray:
        self._blanks = {}
        blocks = [self._block(chunk, feature, position) for feature, position in self._features]
        matrix = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
        # One sum finds out whether the slower search for the row is needed.
        with np.errstate(all="ignore"):
            is_suspect = matrix.dtype.kind == "f" and not np.isfinite(matrix.sum())
        if is_suspect and (rows := np.flatnonzero(~np.isfinite(matrix).all(axis=1))).size:
            raise InputError(f"{self._table.place(chunk, int(rows[0]))}: the vector holds NaN or infinity")
        return matrix

    def _block(self, chunk: Chunk, feature: Feature, position: int) -> np.ndarray:
        if feature.kind == "vector":
            return vector_block(self._table, chunk, position, feature.width)
        if feature.kind == "category":
            return self._one_hot(chunk, feature, position)
        cells = chunk.columns[position]
        values = self._reader.numbers(cells)
        if not np.isfinite(values).all():
            wrong = ~np.isfinite(values) if feature.fill is None else np.isinf(values)
            if wrong.any():
                row = int(wrong.argmax())
                hint = "" if feature.fill is None else "; mend it, or see --missing and --decimal"
                place = self._table.place(chunk, row, position)
                raise InputError(f"{place}: {quoted(cells[row])} is not a finite number{hint}")
            blanks = np.isnan(values)
            _refuse_dashes(self._table, chunk, position, blanks)
            self._filled[feature.name] += int(blanks.sum())
            self._blanks[feature.name] = np.flatnonzero(blanks).tolist()
            values = np.nan_to_num(values, nan=feature.fill or 0.0)
        if feature.bounds:
            self._check_range(feature.name, values, *feature.bounds)
        return values[:, None]

    def _check_range(self, name: str, values: np.ndarray, low: float, high: float) -> None:
        """Another unit, or a percentage without its sign, puts values far from those stored."""
        least, most = float(values.min()), float(values.max())
        if low <= least and most <= high:
            return
        self._bounds[name] = [min(least, self._bounds[name][0]), max(most, self._bounds[name][1])]
        margin = (high - low) / 2
        # Too small a unit keeps values close to 0, which may be close to the range too.
        is_too_small = least < low - margin or 0 < np.median(values) < low / 10
        if is_too_small or most > high + margin:
            self._far.setdefault(name, f"{name!r} has {least if is_too_small else most:g} against {low:g} to {high:g}")

    def widened(self, schema: Schema) -> Schema:
        """The schema, with bounds that take in the rows so far."""
        return replace(
            schema, features=[replace(f, bounds=self._bounds.get(f.name, f.bounds)) for f in schema.features]
        )

    def marked(self, metadata: list[dict[str, Any]] | None, count: int) -> list[dict[str, Any]] | None:
        """The metadata of the last chunk's rows, with a mark for each filled cell."""
        if not self._blanks:
            return metadata
        names: dict[int, list[str]] = defaultdict(list)
        for name, rows in self._blanks.items():
            for row in rows:
                names[row].append(name)
        return [with_filled(row, names.get(at, [])) for at, row in enumerate(metadata or [{}] * count)]

    def _one_hot(self, chunk: Chunk, feature: Feature, position: int) -> np.ndarray:
        slots = {category: slot for slot, category in enumerate(feature.categories)}
        categories = self._reader.categories(chunk.columns[position], feature.apart)
        found = np.array([slots.get(category, -1) for category in categories])
        self._unseen_count += int((found < 0).sum())
        for category in sorted(set(categories) - slots.keys())[: _MOST_UNSEEN_NAMED - len(self._unseen)]:
            self._unseen[f"{feature.name}={category or '(empty)'}"] = None
        return (found[:, None] == np.arange(feature.width)).view(np.uint8)

    def notes(self) -> list[str]:
        notes = []
        if self._filled:
            cells = counted(self._filled.total(), "empty cell")
            notes.append(f"Filled {cells} with the column's stored mean: {listed(list(self._filled))}.")
        if self._unseen:
            notes.append(
                f"{counted(self._unseen_count, 'cell')} held a category that the store has no coordinate for, "
                f"and counted as none of the known ones: {', '.join(map(quoted, list(self._unseen)[:8]))}."
            )
        if self._far:
            far = "; ".join(list(self._far.values())[:8])
            notes.append(f"Values lie far outside the store's range, so check their unit: {far}.")
        return notes


def _refuse_dashes(table: Table, chunk: Chunk, position: int, blanks: np.ndarray) -> None:
    """Accounts write zero as a dash, and other tables write it for no value."""
    cells = chunk.columns[position]
    if CellReader.of(table).dash is None and not is_numeric_array(cells):
        for row in np.flatnonzero(blanks).tolist():
            if is_dash(cells[row]):
                raise InputError(
                    f"{table.place(chunk, row, position)}: a dash could mean zero or no value; "
                    "pass --dash zero or --dash missing"
                )


def _is_int_id(cell: Any, is_text: bool) -> bool:
    if isinstance(cell, str):
        return is_text and bool(PLAIN_INTEGER.fullmatch(cell.strip())) and SMALLEST_ID <= int(cell) <= LARGEST_ID
    if isinstance(cell, float):
        return cell.is_integer() and abs(cell) < EXACT_IN_FLOAT
    is_whole = type(cell) is int or (isinstance(cell, Decimal) and cell.is_finite() and cell == int(cell))
    return is_whole and SMALLEST_ID <= cell <= LARGEST_ID


def id_kind(table: Table, position: int) -> str:
    """Whole numbers are int IDs, unless one of them would change by that, as 007 would."""
    kinds = {"int", "uuid"}
    for chunk in table.chunks([position]):
        if is_numeric_array(chunk.columns[position]) and chunk.columns[position].dtype.kind == "i":
            break
        cells = as_list(chunk.columns[position])
        if not all(_is_int_id(cell, table.is_text) for cell in cells):
            kinds.discard("int")
        if not all(isinstance(cell, UUID) for cell in cells):
            kinds.discard("uuid")
        if not kinds:
            return "str"
    return min(kinds)


def read_ids(table: Table, chunk: Chunk, position: int, kind: str) -> Any:
    cells = chunk.columns[position]
    if kind == "int" and is_numeric_array(cells) and cells.dtype.kind in "iu":
        return cells
    ids: list[Any] = []
    for row, cell in enumerate(as_list(cells)):
        if table.is_text and isinstance(cell, str):
            cell = cell.strip()
        if cell is None or cell != cell or (table.is_text and cell == ""):
            raise InputError(f"{table.place(chunk, row, position)}: the ID is empty")
        if kind == "int" and not _is_int_id(cell, is_text=True):
            raise InputError(f"{table.place(chunk, row, position)}: the store has integer IDs, unlike {quoted(cell)}")
        if kind == "int":
            ids.append(int(cell))
        elif isinstance(cell, Decimal) and table.keeps_types:
            ids.append(format(cell, "f"))
        else:
            ids.append(cell if kind == "uuid" and isinstance(cell, UUID) else str(builtin_value(cell)))
    return ids


def _read_targets(table: Table, chunk: Chunk, position: int, kind: str) -> Any:
    """The targets of rows that all have one."""
    reader, cells = CellReader.of(table), chunk.columns[position]
    if kind == "vector":
        first = vector_of(cells[0])
        return vector_block(table, chunk, position, 1 if first is None else len(first))
    if kind == "str":
        labels = [str(builtin_value(cell, table.keeps_types and isinstance(cell, Decimal))) for cell in as_list(cells)]
        return [unicodedata.normalize("NFC", label.strip()) for label in labels] if table.is_text else labels
    if kind == "bool":
        values = np.array([BOOLEANS.get(category, np.inf) for category in reader.categories(cells)])
    else:
        values = reader.numbers(cells)
    if np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        expected = "true or false" if kind == "bool" else "a finite number"
        raise InputError(f"{table.place(chunk, row, position)}: the target {quoted(cells[row])} is not {expected}")
    if kind != "int" or values.dtype.kind != "f" or (values != np.floor(values)).any():
        return values
    if np.abs(values).max() < 2**53:
        return values.astype(np.int64)
    # Too long for a float to hold exactly.
    exact = as_list(cells)
    return [int(cell) for cell in exact] if all(_is_int_id(cell, is_text=True) for cell in exact) else values


def read_metadata(table: Table, chunk: Chunk, columns: list[tuple[str, str, int]]) -> list[dict[str, Any]]:
    """One dict for each row, without its empty cells. `columns` holds (field, kind, position)."""
    reader = CellReader.of(table)
    rows: list[dict[str, Any]] = [{} for _ in chunk.places]
    for field, kind, position in columns:
        for row, cell in zip(rows, as_list(chunk.columns[position]), strict=True):
            if table.is_text and isinstance(cell, str):
                value = (
                    (reader.typed(cell.strip(), table.keeps_types) if kind == "typed" else cell.strip())
                    if cell.strip()
                    else None
                )
            else:
                value = builtin_value(cell, table.keeps_types)
            if field == "metadata" and isinstance(value, str) and value.startswith("{"):
                with suppress(ValueError, RecursionError):
                    value = json.loads(value)
            if field == "metadata" and isinstance(value, dict):
                row.update(value)
            elif value is not None and value == value:
                row[field] = value
    return rows


def labelled(
    table: Table, positions: list[int], target: int | None, kind: str | None, may_skip: bool
) -> Iterator[tuple[Chunk, Any]]:
    """Each chunk with its targets, if there are any. Rows without one are refused, unless they may be skipped."""
    reader, skipped = CellReader.of(table), 0
    for chunk in table.chunks(positions):
        if target is None or kind is None:
            yield chunk, None
            continue
        if kind in ("int", "float"):
            keep = ~np.isnan(reader.numbers(chunk.columns[target]))
            _refuse_dashes(table, chunk, target, ~keep)
        else:
            keep = np.array([not reader.is_missing(cell, as_label=True) for cell in as_list(chunk.columns[target])])
        if not keep.all():
            if not may_skip:
                raise InputError(
                    f"{table.place(chunk, int(keep.argmin()), target)}: the target is missing; "
                    "fill it in, or pass --skip-unlabelled to leave such rows out"
                )
            skipped += len(chunk) - int(keep.sum())
            columns = {
                at: cells[keep] if isinstance(cells, np.ndarray) else list(compress(cells, keep))
                for at, cells in chunk.columns.items()
            }
            chunk = Chunk(columns, list(compress(chunk.places, keep)))
        if chunk:
            yield chunk, _read_targets(table, chunk, target, kind)
    if skipped:
        table.notes.append(f"Skipped {counted(skipped, 'row')} without a target.")
