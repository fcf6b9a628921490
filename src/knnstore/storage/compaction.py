"""Compaction: the live rows, in insertion order, become a new generation while readers and writers go on."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from knnstore.errors import StorageError
from knnstore.files import disk
from knnstore.storage.folder import Folder
from knnstore.storage.generation import Generation
from knnstore.storage.layout import WRITER_LOCK, generation_path
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import ATTRIBUTES_KEY, QUERIES_KEY
from knnstore.storage.writer import Writer
from knnstore.values.progress import tracked

LEAST_PATIENCE_SECONDS = 1.0

Indexer = Callable[[Generation], None]


def compact(folder: Folder, old: Generation, build_index: Indexer, patient: bool = True) -> None:
    """Needs the upkeep lock. Unless `patient`, it waits for a writer about as long as its own work took."""
    with old.view() as view:
        before, queries = view.records, view.calibration_queries()
    if not before.rows:
        return
    number, started = folder.next_generation_number(old), time.monotonic()
    try:
        new = Generation(generation_path(folder.path, number), True, folder.durable, before.settings)
        copied = copy_live_rows(before, queries, new)
        build_index(new)
        if folder.durable:
            disk.sync_folder(folder.path)
        patience = None if patient else LEAST_PATIENCE_SECONDS + time.monotonic() - started
        with folder.lock(WRITER_LOCK, patience=patience):
            _catch_up(before, copied, old.trim(), Writer(new))
            with old.view() as view:
                attributes = view.snapshot.get(ATTRIBUTES_KEY)
            put_value(new, ATTRIBUTES_KEY, attributes)
            old.commit(lambda change, state: replace(state, successor=number))
    finally:
        # Whichever of the two lost goes.
        with suppress(StorageError, OSError):
            folder.remove_other_generations()


def copy_live_rows(source: Records, queries: np.ndarray | None, new: Generation) -> np.ndarray:
    """Fill an empty generation, which then holds no trace of the dead rows. Returns the rows that were copied."""
    copied = source.in_insertion_order(source.live_rows())
    writer = Writer(new)
    writer.take_over(source.state, len(copied))
    for places in tracked("Copying", source.chunks(np.arange(len(copied))), len(copied)):
        writer.append_copies(source, copied[places], places)
    writer.commit()
    if queries is not None:
        put_value(new, QUERIES_KEY, surviving_queries(source, queries).tobytes())
    return copied


def put_value(generation: Generation, key: bytes, payload: bytes | None) -> None:
    if payload:
        generation.commit(lambda change, state: change.put(key, payload))


def surviving_queries(records: Records, queries: np.ndarray) -> np.ndarray:
    """The calibration queries, but for those that are the vector of a dead row and of no live one."""

    def among(wanted: set[bytes], rows: np.ndarray) -> set[bytes]:
        chunks = (records.vectors_in_order[chunk].astype(queries.dtype) for chunk in records.chunks(rows) if wanted)
        return wanted.intersection(row.tobytes() for chunk in chunks for row in chunk)

    packed = [query.tobytes() for query in queries]
    gone = among(set(packed), np.flatnonzero(~records.live_mask()))
    gone -= among(gone, records.live_rows())
    return queries[[query not in gone for query in packed]]


def _catch_up(before: Records, copied: np.ndarray, now: Records, writer: Writer) -> None:
    """Apply what was written since `before`. Row i of the new generation is row `copied[i]` of the old."""
    writer.delete(np.flatnonzero(~now.are_alive(copied)))
    added = np.arange(before.rows, now.rows)
    added = now.in_insertion_order(added[now.are_alive(added)])
    serials = now.serials[added].astype(np.int64)
    is_update = serials < before.state.next_serial
    shift = len(copied) - before.state.next_serial
    serials = np.where(is_update, before.serials[copied].searchsorted(serials), serials + shift)
    writer.take_over(now.state, now.state.next_serial + shift)
    if now.settings.columns is not None:
        writer.name_columns(now.settings.columns)
    writer.append_copies(now, added, serials)
    writer.commit()
