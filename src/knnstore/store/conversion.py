"""A new store from the points of another, under another metric or dtype."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.storage import Folder, Records, Settings, Writer
from knnstore.storage.compaction import surviving_queries
from knnstore.storage.layout import WRITER_LOCK
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.new_store import new_store
from knnstore.storage.records.rows import chunk_rows, metadata_start
from knnstore.store import maintenance
from knnstore.store.retuning import retune
from knnstore.store.settings import as_sparse, consistent, requested_settings
from knnstore.values.ids import as_ids
from knnstore.values.kinds import kind_class
from knnstore.values.messages import RowError, shown
from knnstore.values.progress import tracked
from knnstore.values.table_layout import feature_columns
from knnstore.values.vectors import checked_rows, query_dtype


def convert(folder: Folder, threads: int | None, path: str, metric: Any, dtype: Any) -> None:
    if metric is None and dtype is None:
        raise InputError("convert needs a metric or a dtype; backup copies a store as it is")
    if path.startswith(folder.path + os.sep):
        raise InputError(f"cannot convert {folder.path} into a folder within itself")
    with folder.read() as view:
        records, attributes, queries = view.records, view.attributes(), view.calibration_queries()
    settings = _converted(records.settings, metric, dtype)
    if feature_columns(attributes) and (settings.metric == "haversine") != (records.settings.metric == "haversine"):
        raise InputError("only haversine stores a table's degrees as radians; add the table to a new store instead")
    with (
        maintenance.logged(folder, f"converting to {path}"),
        new_store(path, folder.timeout) as draft,
        closing(Folder(draft, True, True, None)) as new,
        reported(path),
    ):
        new.create(settings, exist_ok=False)
        with new.lock(WRITER_LOCK):
            writer = new.writer()
            _copy_points(records, writer)
            if attributes:
                writer.set_attributes(attributes)
            writer.commit()
        is_alike = settings.kind.name == records.settings.kind.name
        if queries is not None and is_alike and (kept := _searchable(surviving_queries(records, queries), settings)):
            new.generation().set_calibration_queries(np.array(kept))
        maintenance.keep_up(new, threads)
        if settings.metric != records.settings.metric:
            retune(new, threads)


def _converted(settings: Settings, metric: Any, dtype: Any) -> Settings:
    asked, old = requested_settings({"metric": metric, "dtype": dtype}), settings.kind
    if metric is not None:
        given = [name for name in settings.given or () if name != "metric"] + (asked.given or [])
        settings = replace(settings, metric=asked.metric, given=given or None)
    new = kind_class(settings.metric, old.name == "sparse")
    if old.name == "sets" and new.name != "sets":
        raise InputError(f"sets have no columns, so they cannot be measured by {settings.metric}")
    if dtype is not None or new.name != old.name:
        settings = replace(settings, dtype=asked.dtype, dtype_is_fixed=dtype is not None or new.name != "sets")
    return as_sparse(settings) if settings.sparse else consistent(settings)


def _searchable(queries: np.ndarray, settings: Settings) -> Any:
    """In the new dtype, without those that the new store would refuse as queries."""
    if settings.kind.name != "dense":
        return list(queries)
    kept = []
    for query in queries:
        with suppress(RowError):
            kept.append(checked_rows(query[None], query_dtype(settings.dtype), settings.metric, settings.scale)[0])
    return kept


def _copy_points(source: Records, writer: Writer) -> None:
    writer.take_over(source.state, 0)
    kind, old, new = source.state.ids, source.settings.kind, writer.settings.kind
    chunks = source.chunks(source.in_insertion_order(source.live_rows()))
    size = chunk_rows(new.width * new.dtype.itemsize)  # sparse rows may grow a lot
    pieces = (chunk[start : start + size] for chunk in chunks for start in range(0, len(chunk), size))
    for rows in tracked("Copying", pieces, source.live):
        stored, ids = source.checked(rows), source.ids(rows)
        try:
            vectors = new.stored(new.batch(old.given_back(stored.vectors))[:])
        except RowError as error:
            raise InputError(error.worded("the point with ID", [shown(name) for name in ids])) from None
        metadata = stored.entries and [entry[metadata_start(entry, kind) :] for entry in stored.entries]
        writer.append(vectors, as_ids(ids, None, False, kind), source.targets(rows), metadata)
