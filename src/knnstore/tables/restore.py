"""Recognising a file that `export` wrote, and reading it back exactly, with no guessing."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from knnstore.errors import InputError
from knnstore.tables import exports
from knnstore.tables.cells import as_list
from knnstore.tables.readers import Source
from knnstore.tables.readers.frames import ParquetTable
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.readers.json_lines import JsonTable
from knnstore.tables.readers.matrices import ArrayTable
from knnstore.tables.schema.infer import EXPORTED_COLUMNS
from knnstore.tables.table import VECTOR, Chunk, Reading, Table
from knnstore.tables.vector_cells import vector_block
from knnstore.values.text_forms import with_bytes


class Batch(NamedTuple):
    """Rows ready for the store, and the line or row number of each."""

    vectors: Any
    ids: Any
    targets: Any
    metadata: Any
    places: Sequence[int]


def has_exported_columns(table: Table) -> bool:
    return {"id", VECTOR, "metadata"} <= set(table.names) <= set(EXPORTED_COLUMNS)


def find_manifest(table: Table, source: Source) -> dict[str, Any] | None:
    """The settings of the store that a table was exported from, if it was."""
    may_be_export = has_exported_columns(table) or isinstance(table, ArrayTable)
    if not (may_be_export and isinstance(source, str | os.PathLike)):
        return None
    beside = Path(os.fspath(source) + exports.MANIFEST_SUFFIX)
    text = table.file_metadata.get(exports.MANIFEST_KEY) if isinstance(table, ParquetTable) else None
    if text is None and not beside.is_file():
        return None
    with InputFile(beside, table.label if text else str(beside)).parsed_as("knnstore export"):
        manifest = with_bytes(json.loads(text or beside.read_bytes()))
        if manifest["version"] != exports.MANIFEST_VERSION or not {"settings", "ids", "targets"} <= manifest.keys():
            raise InputError(f"{table.label} was exported by another version of knnstore")
    if isinstance(table, ArrayTable):
        seen = {"rows": table.row_count, "fingerprint": exports.fingerprint(table.head.columns[0])}
        if manifest.get("npy") != seen:
            raise InputError(f"{beside} describes an export that {table.label} no longer is; delete it")
    return manifest


def restored_batches(table: Table, source: Source, manifest: dict[str, Any]) -> Iterator[Batch]:
    records = _npy_records(table, source) if isinstance(table, ArrayTable) else None
    vectors_at = table.names.index(VECTOR)
    for chunk in table.chunks(range(len(table.names))):
        vectors = vector_block(table, chunk, vectors_at, manifest["settings"]["dim"])
        try:
            columns = _named_columns(table, chunk)
            if records is not None:
                rows = [next(records) for _ in chunk.places]
                columns = {name: [row[name] for row in rows] for name in rows[0]}
            if table.is_text:
                kinds = {"id": manifest["ids"], "target": manifest["targets"]}
                columns |= {
                    name: [_from_csv(cell, kinds[name]) for cell in columns[name]] for name in kinds.keys() & columns
                }
            metadata = [
                with_bytes(json.loads(row or "{}") if isinstance(row, str) else row) for row in columns["metadata"]
            ]
        except (ValueError, KeyError, StopIteration) as error:
            raise InputError(
                f"{table.label} is no longer as export wrote it: {error or 'records are missing'}"
            ) from error
        yield Batch(vectors, columns["id"], columns.get("target"), metadata, chunk.places)


def _named_columns(table: Table, chunk: Chunk) -> dict[str, list[Any]]:
    return {name: as_list(chunk.columns[at]) for at, name in enumerate(table.names) if name != VECTOR}


def _npy_records(table: Table, source: Source) -> Iterator[dict[str, Any]]:
    path = Path(os.fspath(source) + exports.RECORDS_SUFFIX)
    if not path.is_file():
        raise InputError(f"{path}, which holds the IDs and targets of {table.label}, is missing")
    records = JsonTable(InputFile(path, str(path)), Reading())
    for chunk in records.chunks(range(len(records.names))):
        yield from (dict(zip(records.names, row, strict=True)) for row in zip(*chunk.columns.values(), strict=True))


def _from_csv(cell: str, kind: str) -> Any:
    if kind == "str":
        return cell.removeprefix("'")
    return float(cell) if kind == "float" else json.loads(cell.lower())
