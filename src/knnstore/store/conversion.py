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
from knnstore.storage.records.rows import metadata_start
from knnstore.store import maintenance
from knnstore.store.retuning import retune
from knnstore.store.settings import requested_settings
from knnstore.values.ids import as_ids
from knnstore.values.messages import RowError, shown
from knnstore.values.progress import tracked
from knnstore.values.vectors import checked_rows


def convert(folder: Folder, threads: int | None, path: str, metric: Any, dtype: Any) -> None:
    if metric is None and dtype is None:
        raise InputError("convert needs a metric or a dtype; backup copies a store as it is")
    if path.startswith(folder.path + os.sep):
        raise InputError(f"cannot convert {folder.path} into a folder within itself")
    with folder.read() as view:
        records, attributes, queries = view.records, view.attributes(), view.calibration_queries()
    settings = _converted(records.settings, metric, dtype)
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
        if queries is not None and (queries := _searchable(surviving_queries(records, queries), settings)).size:
            new.generation().set_calibration_queries(queries)
        maintenance.keep_up(new, threads)
        if settings.metric != records.settings.metric:
            retune(new, threads)


def _converted(settings: Settings, metric: Any, dtype: Any) -> Settings:
    asked = requested_settings({"metric": metric, "dtype": dtype})
    if metric is not None:
        given = [name for name in settings.given or () if name != "metric"] + (asked.given or [])
        settings = replace(settings, metric=asked.metric, given=given or None)
    return settings if dtype is None else replace(settings, dtype=asked.dtype, dtype_is_fixed=True)


def _searchable(queries: np.ndarray, settings: Settings) -> np.ndarray:
    """In the new dtype, without those that the new store would refuse as queries."""
    kept = []
    for query in queries:
        with suppress(RowError):
            kept.append(checked_rows(query[None], settings.dtype, settings.metric, settings.scale)[0])
    return np.array(kept)


def _copy_points(source: Records, writer: Writer) -> None:
    writer.take_over(source.state, 0)
    kind, settings = source.state.ids, writer.settings
    for rows in tracked("Copying", source.chunks(source.in_insertion_order(source.live_rows())), source.live):
        stored, ids = source.checked(rows), source.ids(rows)
        try:
            vectors = checked_rows(stored.vectors, settings.dtype, settings.metric, settings.scale)
        except RowError as error:
            raise InputError(error.worded("the point with ID", [shown(name) for name in ids])) from None
        metadata = stored.entries and [entry[metadata_start(entry, kind) :] for entry in stored.entries]
        writer.append(vectors, as_ids(ids, None, False, kind), source.targets(rows), metadata)
