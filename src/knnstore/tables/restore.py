"""Recognising a file that `export` wrote, and reading it back exactly, with no guessing."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from knnstore.errors import InputError
from knnstore.tables import exports
from knnstore.tables.cells import as_list
from knnstore.tables.point_cells import point_block
from knnstore.tables.readers import Source
from knnstore.tables.readers.frames import ParquetTable
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.readers.json_lines import JsonTable
from knnstore.tables.readers.matrices import ArrayTable
from knnstore.tables.table import VECTOR, Chunk, Reading, Table, has_exported_columns
from knnstore.values.csv_cells import csv_text
from knnstore.values.metadata import with_filled
from knnstore.values.sparse_matrices import is_sparse
from knnstore.values.text_forms import FIRST_TAGS, TAGS, restored

_TAGS_BY_VERSION = {1: FIRST_TAGS, 2: TAGS}


class Batch(NamedTuple):
    """Rows ready for the store, and the line or row number of each."""

    vectors: Any
    ids: Any
    targets: Any
    metadata: Any
    places: Sequence[int]


@dataclass
class _NamedVectors:
    """Gives the store the names of the columns, as a DataFrame would."""

    matrix: np.ndarray
    columns: list[str]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.matrix

    def __len__(self) -> int:
        return len(self.matrix)


def find_manifest(table: Table, source: Source) -> dict[str, Any] | None:
    """The settings of the store that a table was exported from, if it was."""
    may_be_export = has_exported_columns(table) or isinstance(table, ArrayTable)
    if not (may_be_export and isinstance(source, str | os.PathLike)):
        return None
    beside, inside = Path(os.fspath(source) + exports.MANIFEST_SUFFIX), _manifest_inside(table)
    if inside is None and not beside.is_file():
        return None
    with InputFile(beside, table.label if inside else str(beside)).parsed_as("knnstore export"):
        manifest = _parsed(inside or beside.read_bytes())
        if manifest["version"] not in _TAGS_BY_VERSION or not {"settings", "ids", "targets"} <= manifest.keys():
            raise InputError(f"{table.label} was exported by another version of knnstore")
        manifest = restored(manifest, _TAGS_BY_VERSION[manifest["version"]])
    if isinstance(table, ArrayTable):
        seen = {"rows": table.row_count, "fingerprint": exports.fingerprint(table.head.columns[0])}
        if manifest.get("npy") != seen:
            raise InputError(f"{beside} describes an export that {table.label} no longer is; delete it")
    return manifest


def restored_batches(table: Table, source: Source, manifest: dict[str, Any]) -> Iterator[Batch]:
    records = _npy_records(table, source) if isinstance(table, ArrayTable) else None
    version, names = manifest["version"], manifest.get("columns")
    vectors_at, table.metric = table.names.index(VECTOR), manifest["settings"]["metric"]
    for chunk in table.chunks(range(len(table.names))):
        vectors = point_block(table, chunk, vectors_at, manifest["settings"]["dim"])
        try:
            columns = _named_columns(table, chunk)
            if records is not None:
                rows = [next(records) for _ in chunk.places]
                columns = {name: [row[name] for row in rows] for name in rows[0]}
            ids, targets = columns["id"], columns.get("target")
            if table.is_text:
                ids = [_from_csv(cell, manifest["ids"], version) for cell in ids]
                targets = targets and [_from_csv(cell, manifest["targets"], version) for cell in targets]
            if manifest["ids"] != "str":
                read = UUID if manifest["ids"] == "uuid" else int
                ids = [read(name) if isinstance(name, str) else name for name in ids]
            metadata = [restored(_parsed(row), _TAGS_BY_VERSION[version]) for row in columns["metadata"]]
            if exports.FILLED_COLUMN in columns:
                metadata = list(map(with_filled, metadata, map(_parsed, columns[exports.FILLED_COLUMN])))
        except (ValueError, KeyError, TypeError, ArithmeticError, AttributeError, StopIteration) as error:
            raise InputError(
                f"{table.label} is no longer as export wrote it: {str(error) or 'records are missing'}"
            ) from error
        yield Batch(
            _NamedVectors(vectors, names) if names and not is_sparse(vectors) else vectors,
            ids,
            targets,
            metadata,
            chunk.places,
        )


def _manifest_inside(table: Table) -> Any:
    if isinstance(table, ParquetTable):
        return table.file_metadata.get(exports.MANIFEST_KEY.encode())
    if exports.MANIFEST_KEY not in table.names:
        return None
    at = table.names.index(exports.MANIFEST_KEY)
    return next((cell for chunk in table.chunks([at]) for cell in chunk.columns[at] if cell), None)


def _parsed(cell: Any) -> Any:
    """JSON Lines hold structures as they are, and the other formats as text."""
    return (json.loads(cell or "{}") if isinstance(cell, str | bytes) else cell) or {}


def _named_columns(table: Table, chunk: Chunk) -> dict[str, list[Any]]:
    return {name: as_list(chunk.columns[at]) for at, name in enumerate(table.names) if name != VECTOR}


def _npy_records(table: Table, source: Source) -> Iterator[dict[str, Any]]:
    path = Path(os.fspath(source) + exports.RECORDS_SUFFIX)
    if not path.is_file():
        raise InputError(f"{path}, which holds the IDs and targets of {table.label}, is missing")
    records = JsonTable(InputFile(path, str(path)), Reading())
    for chunk in records.chunks(range(len(records.names))):
        yield from (dict(zip(records.names, row, strict=True)) for row in zip(*chunk.columns.values(), strict=True))


def _from_csv(cell: str, kind: str, version: int) -> Any:
    if kind == "str":
        return cell.removeprefix("'") if version == 1 else csv_text(cell)
    if kind == "uuid":
        return cell
    return float(cell) if kind == "float" else json.loads(cell.lower())
