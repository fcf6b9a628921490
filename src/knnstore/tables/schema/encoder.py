"""From chunks of a table to vectors."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import (
    CellReader,
    is_dash,
    is_numeric_array,
)
from knnstore.tables.dates import coordinates, moments
from knnstore.tables.point_cells import point_block
from knnstore.tables.schema.columns import Feature, Schema
from knnstore.tables.schema.metric_features import BIT_METRICS, flag_numbers
from knnstore.tables.table import Chunk, Table, has_exported_columns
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

    def vectors(self, chunk: Chunk) -> Any:
        """As the store takes them. Their number is `shape[0]`."""
        self._blanks = {}
        blocks = [self._block(chunk, feature, position) for feature, position in self._features]
        matrix = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
        if not isinstance(matrix, np.ndarray):
            return matrix
        # One sum finds out whether the slower search for the row is needed.
        with np.errstate(all="ignore"):
            is_suspect = matrix.dtype.kind == "f" and not np.isfinite(matrix.sum())
        if is_suspect and (rows := np.flatnonzero(~np.isfinite(matrix).all(axis=1))).size:
            raise InputError(f"{self._table.place(chunk, int(rows[0]))}: the vector holds NaN or infinity")
        # What a store wrote has its vectors as they are stored.
        is_in_degrees = self._table.metric == "haversine" and not has_exported_columns(self._table)
        return self._radians(chunk, matrix) if is_in_degrees else matrix

    def _radians(self, chunk: Chunk, degrees: np.ndarray) -> np.ndarray:
        if (is_beyond := np.abs(degrees) > (90, 360)).any():
            row, column = np.argwhere(is_beyond)[0].tolist()
            raise InputError(
                f"{self._table.place(chunk, row)}: {degrees[row, column]:g} is no {('latitude', 'longitude')[column]} "
                "in degrees; the latitude comes first, as in --features LAT,LON"
            )
        return np.radians(degrees, dtype=np.float64)

    def _block(self, chunk: Chunk, feature: Feature, position: int) -> np.ndarray:
        if feature.kind == "vector":
            return point_block(self._table, chunk, position, feature.width, feature.separator)
        if feature.kind == "category":
            return self._one_hot(chunk, feature, position)
        if feature.kind == "date":
            return self._dates(chunk, feature, position)
        cells = chunk.columns[position]
        values = flag_numbers(self._table, cells) if self._table.metric in BIT_METRICS else self._reader.numbers(cells)
        if not np.isfinite(values).all():
            wrong = ~np.isfinite(values) if feature.fill is None else np.isinf(values)
            if wrong.any():
                row = int(wrong.argmax())
                hint = "" if feature.fill is None else "; mend it, or see --missing and --decimal"
                place = self._table.place(chunk, row, position)
                raise InputError(f"{place}: {quoted(cells[row])} is not a finite number{hint}")
            blanks = np.isnan(values)
            refuse_dashes(self._table, chunk, position, blanks)
            self._filled[feature.name] += int(blanks.sum())
            self._blanks[feature.name] = np.flatnonzero(blanks).tolist()
            values = np.nan_to_num(values, nan=feature.fill or 0.0)
        if feature.bounds:
            self._check_range(feature.name, values, *feature.bounds)
        return values[:, None]

    def _dates(self, chunk: Chunk, feature: Feature, position: int) -> np.ndarray:
        cells = chunk.columns[position]
        found = moments(cells, self._reader, self._table.dates or feature.order)
        is_blank = np.isnan(found).all(axis=1)
        # A time of day alone says nothing of the date.
        wrong = np.isinf(found[:, 0]) | (np.isnan(found[:, 0]) & ~is_blank & ("trend" in feature.parts))
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"{self._table.place(chunk, row, position)}: {quoted(cells[row])} is no date that the store can read; "
                "write it as in 2024-05-31, or see --dates and --missing"
            )
        if is_blank.any():
            self._filled[feature.name] += int(is_blank.sum())
        return coordinates(found, feature.parts, feature.fill or 0.0)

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


def refuse_dashes(table: Table, chunk: Chunk, position: int, blanks: np.ndarray) -> None:
    """Accounts write zero as a dash, and other tables write it for no value."""
    cells = chunk.columns[position]
    if CellReader.of(table).dash is None and not is_numeric_array(cells):
        for row in np.flatnonzero(blanks).tolist():
            if is_dash(cells[row]):
                raise InputError(
                    f"{table.place(chunk, row, position)}: a dash could mean zero or no value; "
                    "pass --dash zero or --dash missing"
                )
