"""Writing a store to Parquet, JSON Lines, CSV or .npy, with what it takes to make the same store again."""

import csv
import gzip
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from knnstore import Points, Store
from knnstore.errors import InputError
from knnstore.files.drafts import draft
from knnstore.tables.cells import as_list
from knnstore.tables.point_cells import plain_points
from knnstore.tables.readers.formats import name_suffix
from knnstore.tables.readers.frames import parquet_module
from knnstore.tables.table import CHUNK_BYTES, FILLED_COLUMN, MANIFEST_KEY, VECTOR
from knnstore.values.csv_cells import csv_cell
from knnstore.values.metadata import FILLED
from knnstore.values.options import Where
from knnstore.values.sparse_matrices import is_sparse
from knnstore.values.table_layout import table_places
from knnstore.values.text_forms import spelled

EXPORT_FORMATS = ("csv", "jsonl", "npy", "parquet")
MANIFEST_SUFFIX = ".knnstore.json"
RECORDS_SUFFIX = ".records.jsonl"
MANIFEST_VERSION = 2


def fingerprint(vectors: np.ndarray) -> int:
    """Ties a .npy file to its companions, which a later numpy.save to the same name would leave behind."""
    return zlib.crc32(vectors[:16].tobytes())


def export(
    store: Store,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    where: Where = None,
    on_rows: Callable[[int], None] = lambda count: None,
) -> list[Path]:
    """Write every point that matches to `path` ("-" for standard output), and return the files written.

    The format is "parquet", "jsonl", "csv" or "npy", by default from the name. `add_table` makes the same store again.
    """
    name = os.fspath(path)
    form = format or ("jsonl" if name == "-" else name_suffix(name))
    if form not in EXPORT_FORMATS:
        raise InputError(f"cannot export to {name}: end the name in .parquet, .jsonl, .csv or .npy, or pass --format")
    if form in ("npy", "parquet") and (name == "-" or name.endswith(".gz")):
        raise InputError(f"{form} can be written only to a plain file")
    info = store.info()
    is_ragged = info["kind"] in ("sets", "sparse")
    if form == "npy" and is_ragged:
        raise InputError(f"a .npy file cannot hold {store.path}, whose rows differ in length; use .parquet or .jsonl")
    width = info["bytes"]["vectors"] // (info["count"] + info["deleted"] or 1) // 4 if is_ragged else info["dim"] or 1
    manifest = _manifest(store, info)
    columns = ["id", VECTOR, *(["target"] if info["targets"] else []), "metadata"]
    if any(place.part == "vectors" for place in table_places(info["attributes"]).values()):
        columns.append(FILLED_COLUMN)

    def batches() -> Iterator[Points]:
        for points in store.batches(CHUNK_BYTES // (32 * width + 2000) + 1, where=where, marks=True):
            yield points
            on_rows(len(points.ids))

    if name == "-":
        _write_text(sys.stdout, form, [*columns, MANIFEST_KEY], batches(), manifest)
        return []
    suffixes = {"parquet": [""], "npy": ["", RECORDS_SUFFIX, MANIFEST_SUFFIX]}.get(form, ["", MANIFEST_SUFFIX])
    with ExitStack() as drafts:
        files = [drafts.enter_context(draft(_checked_file(name + suffix))) for suffix in suffixes]
        if form == "parquet":
            _write_parquet(files[0], columns, batches(), manifest)
        else:
            if form == "npy":
                manifest["npy"] = _write_npy(files[0], files[1], batches(), info)
            else:
                opener: Any = gzip.open if name.endswith(".gz") else open
                with opener(files[0], "wt", encoding="utf-8", newline="") as stream:
                    _write_text(stream, form, columns, batches())
            files[-1].write_text(json.dumps(manifest) + "\n", encoding="utf-8")
    return [Path(name + suffix) for suffix in suffixes]


def _manifest(store: Store, info: dict[str, Any]) -> dict[str, Any]:
    settings = {name: info[name] for name in ("metric", "dim", "dtype", "feature_weights")}
    settings |= {name: info["index"][name] for name in ("hash", "seed")}
    if info["text"]:
        settings |= {name: info[name] for name in ("text", "language")}
    if settings["hash"] == "hyperplane":
        settings |= {name: info["index"][name] for name in ("tables", "bits")}
    if info["standardize"] and store.scale is not None:
        weights = np.broadcast_to(1.0 if info["feature_weights"] is None else info["feature_weights"], info["dim"])
        settings["standardize"] = np.divide(weights, store.scale, out=np.ones(info["dim"]), where=store.scale != 0)
    kept = {name: info[name] for name in ("ids", "targets", "columns", "given", "attributes")}
    return spelled({"version": MANIFEST_VERSION, "settings": settings, **kept})


def _checked_file(name: str) -> Path:
    path = Path(name).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"cannot write {name}: it must be a file in a folder that exists")
    return path


def point_records(points: Points) -> Iterator[dict[str, Any]]:
    """Each point as a dict of plain values: "id", and "vector", "target" and "metadata" if they are there."""
    parts = {"id": points.ids, VECTOR: points.vectors, "target": points.targets, "metadata": points.metadata}
    columns = {
        name: (plain_points if name == VECTOR else as_list)(part) for name, part in parts.items() if part is not None
    }
    columns["id"] = [str(name) if isinstance(name, UUID) else name for name in columns["id"]]
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _exported_records(batches: Iterable[Points], manifest: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """In JSON's types. A pipe has no file beside it, so there the first record carries the manifest."""
    for points in batches:
        for record in point_records(points):
            if filled := record["metadata"].pop(FILLED, None):
                record[FILLED_COLUMN] = filled
            record["metadata"] = spelled(record["metadata"])
            if manifest:
                record[MANIFEST_KEY], manifest = manifest, None
            yield record


def _write_text(
    stream: Any, form: str, columns: list[str], batches: Iterable[Points], manifest: dict[str, Any] | None = None
) -> None:
    records = _exported_records(batches, manifest)
    if form == "jsonl":
        stream.writelines(json.dumps(record) + "\n" for record in records)
        return
    csv.writer(stream).writerow(columns)
    # Quoted, so that text keeps its leading spaces.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([csv_cell(record.get(name, "")) for name in columns] for record in records)


def _write_npy(path: Path, records_path: Path, batches: Iterable[Points], info: dict[str, Any]) -> dict[str, int]:
    dtype = np.dtype(info["dtype"] or np.float32)
    rows, first_rows = 0, np.empty((0, info["dim"] or 0), dtype)
    with path.open("wb") as stream, records_path.open("w", encoding="utf-8") as records:

        def write_header() -> None:
            shape = rows, first_rows.shape[1]
            np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})

        write_header()
        for points in batches:
            stream.write(np.ascontiguousarray(points.vectors).data)
            _write_text(records, "jsonl", [], [points._replace(vectors=None)])  # type: ignore[arg-type]
            first_rows = np.concatenate([first_rows, points.vectors[:16]])[:16]
            rows += len(points.ids)
        # The count is known only now. NumPy pads the header so that it can grow in place.
        stream.seek(0)
        write_header()
    return {"rows": rows, "fingerprint": fingerprint(first_rows)}


def _write_parquet(path: Path, columns: list[str], batches: Iterable[Points], manifest: dict[str, Any]) -> None:
    parquet = parquet_module()
    import pyarrow

    def column(values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if is_sparse(values):
            ends, indices = values.indptr.astype(np.int32), values.indices.astype(np.int32)
            lists = [pyarrow.ListArray.from_arrays(ends, part) for part in (indices, values.data)]
            return pyarrow.StructArray.from_arrays(lists, ["indices", "values"])
        return pyarrow.array(values)

    metadata = {MANIFEST_KEY: json.dumps(manifest)}
    with ExitStack() as cleanup:
        writer = None
        for points in batches:
            dicts: list[dict] = points.metadata
            arrays = {
                # No integer type holds both negative IDs and those above int64.
                "id": [str(name) for name in points.ids] if points.ids.dtype == object else points.ids,
                # Nor does one type of list hold both strings and integers.
                VECTOR: list(map(json.dumps, plain_points(points.vectors)))
                if points.vectors.ndim == 1
                else points.vectors,
                "target": points.targets,
                FILLED_COLUMN: [json.dumps(row.pop(FILLED)) if FILLED in row else "" for row in dicts],
                "metadata": [json.dumps(spelled(row)) for row in points.metadata],
            }
            table = pyarrow.table({name: column(arrays[name]) for name in columns}, metadata=metadata)
            writer = writer or cleanup.enter_context(parquet.ParquetWriter(path, table.schema, use_dictionary=False))
            writer.write_table(table)
        if writer is None:
            parquet.write_table(pyarrow.table({name: [] for name in columns}, metadata=metadata), path)
