"""From chunks of a table to IDs, targets and metadata."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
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
    is_numeric_array,
)
from knnstore.tables.schema.encoder import refuse_dashes
from knnstore.tables.table import Chunk, Table
from knnstore.tables.vector_cells import vector_block, vector_of
from knnstore.values.limits import EXACT_IN_FLOAT, LARGEST_ID, SMALLEST_ID
from knnstore.values.messages import counted, quoted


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
        if not all(_is_int_id(cell, table.origin(position).is_text) for cell in cells):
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
    is_text = table.origin(position).is_text
    for row, cell in enumerate(as_list(cells)):
        if is_text and isinstance(cell, str):
            cell = cell.strip()
        if cell is None or cell != cell or (is_text and cell == ""):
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
    origin, cells = table.origin(position), chunk.columns[position]
    reader = CellReader.of(origin)
    if kind == "vector":
        first = vector_of(cells[0])
        return vector_block(table, chunk, position, 1 if first is None else len(first))
    if kind == "str":
        labels = [str(builtin_value(cell, table.keeps_types and isinstance(cell, Decimal))) for cell in as_list(cells)]
        return [unicodedata.normalize("NFC", label.strip()) for label in labels] if origin.is_text else labels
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
    if np.abs(values).max() < EXACT_IN_FLOAT:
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
                text = cell.strip()
                value = reader.typed(text, table.keeps_types) if text and kind == "typed" else text or None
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
    reader, skipped = CellReader.of(table if target is None else table.origin(target)), 0
    for chunk in table.chunks(positions):
        if target is None or kind is None:
            yield chunk, None
            continue
        if kind in ("int", "float"):
            keep = ~np.isnan(reader.numbers(chunk.columns[target]))
            refuse_dashes(table, chunk, target, ~keep)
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
