"""Looking after a store: its upkeep after a write, compacting, backing up, rebuilding and calibrating."""

import logging
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knnstore import index
from knnstore.errors import IndexWarning, InputError, LockTimeoutError, StateError, StorageError
from knnstore.files.disk import folder_bytes
from knnstore.storage import Folder, Generation, Settings, View, compaction
from knnstore.storage.backup import backup as copy_store
from knnstore.storage.generation import put_settings
from knnstore.storage.layout import WRITER_LOCK
from knnstore.storage.records.records import file_lengths
from knnstore.store.retuning import forget_dead_points, retune
from knnstore.store.settings import awaits_scale, consistent, keyword_settings, restandardized
from knnstore.values.messages import counted
from knnstore.values.progress import advance

MOST_CALIBRATION_QUERIES = 2000

_log = logging.getLogger("knnstore")
_INDEX_STEPS = {"LEARN": "building the index", "MERGE": "merging new points into the index"}


def keep_up(folder: Folder, threads: int | None) -> None:
    """Do the upkeep that is due, unless someone else is at it. The write before this stands whatever happens."""
    for step, undone in (_compact_if_due, "the store was not compacted"), (_catch_up, "the index was not updated"):
        try:
            step(folder, threads)
        except (LockTimeoutError, StateError):  # someone else is at it, or the store was closed
            continue
        except Exception as error:
            # Raising would tell the caller that the write had failed.
            warnings.warn(f"the write is committed, but {undone}: {error!r}", IndexWarning, stacklevel=4)


def compact(folder: Folder, threads: int | None) -> None:
    with folder.upkeep() as generation, logged(folder, "compacting"):
        forget_dead_points(folder, threads)
        compaction.compact(folder, generation, partial(_index_copy, threads))


def backup(folder: Folder, threads: int | None, path: str) -> None:
    with logged(folder, f"backing up to {path}"):
        copy_store(folder, path, partial(_index_copy, threads))


def rebuild(folder: Folder, threads: int | None, standardize: Any, changes: dict[str, Any]) -> None:
    with folder.upkeep() as generation, _first_batch_held_off(folder, generation, wait=True):
        records = generation.records()
        records.check_live_rows()
        settings = records.settings
        if standardize is not None:
            if not records.live:
                raise StateError("the store is empty; give standardize when creating it")
            with generation.view() as view:
                attributes = view.attributes()
            settings = restandardized(records, standardize, attributes)
        settings = _with_index_settings(settings, **changes)
        if _is_indexable(settings):
            with logged(folder, "rebuilding the index"):
                advance("Indexing")
                index.build_index(generation, threads, settings)
        else:
            generation.commit(lambda change, state: put_settings(change, state, settings))
    if standardize is not None:
        retune(folder, threads)


def calibrate(folder: Folder, threads: int | None, queries: Any) -> None:
    with folder.upkeep() as generation:
        records = generation.records()
        settings = records.settings
        if not records.live:
            raise StateError("cannot calibrate: the store is empty")
        queries = settings.kind.queries(queries)[0]
        settings.kind.check_queries(queries)
        if not len(queries):
            raise InputError("calibrate needs at least one query")
        if settings.kind.entry is not None:  # their searches are exact
            return
        generation.set_calibration_queries(queries[sample(len(queries), MOST_CALIBRATION_QUERIES, settings.seed)])
        with logged(folder, "calibrating"):
            index.recalibrate(generation, threads)


@contextmanager
def logged(folder: Folder, work: str, level: int = logging.INFO) -> Iterator[None]:
    _log.log(level, "%s: started %s", folder.path, work)
    started = time.monotonic()
    try:
        yield
    except BaseException as error:
        _log.log(level, "%s: gave up %s after %.2f s: %r", folder.path, work, time.monotonic() - started, error)
        raise
    _log.log(level, "%s: finished %s in %.2f s", folder.path, work, time.monotonic() - started)


def sample(count: int, most: int, seed: int) -> np.ndarray:
    """Sorted positions of at most `most` of `count` things."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(seed).choice(count, most, False))


def _compact_if_due(folder: Folder, threads: int | None) -> None:
    if not folder.waste.is_due(folder.records()):
        return
    with folder.upkeep(wait=False) as generation:
        records = generation.records()
        if not folder.waste.is_due(records):
            return
        try:
            # A copy that fills the disk would fail other writers too.
            dead_share = folder.waste.dead_bytes(records) / sum(file_lengths(records.state, records.settings))
            if shutil.disk_usage(folder.path).free < (1 - dead_share) * folder_bytes(generation.path):
                raise StorageError(f"the disk has no room for a copy of the live points of {folder.path}")
            with logged(folder, f"compacting away {counted(records.state.dead, 'dead row')}"):
                forget_dead_points(folder, threads, patient=False)
                compaction.compact(folder, generation, partial(_index_copy, threads), patient=False)
        except Exception:
            folder.waste.note_failure(records)
            raise
        folder.waste.note_success()


def _catch_up(folder: Folder, threads: int | None) -> None:
    with folder.read() as view:
        if (step := _index_step(view)) is None:
            return
    work, level = (_INDEX_STEPS[step], logging.INFO) if step in _INDEX_STEPS else ("indexing new points", logging.DEBUG)
    with (
        folder.upkeep(wait=False) as generation,
        _first_batch_held_off(folder, generation, wait=False),
        logged(folder, work, level),
    ):
        advance("Indexing")
        index.catch_up(generation, threads)


def _index_copy(threads: int | None, copy: Generation) -> None:
    """A copy that is too small for an index is spared the loading of the kernels."""
    with copy.read() as view:
        if _index_step(view) is None:
            return
    advance("Indexing")
    index.build_index(copy, threads)


def _index_step(view: View) -> str | None:
    """The name of the upkeep that the index needs."""
    step = index.next_step(view) if _is_indexable(view.records.settings) else None
    return None if step is None else step.name


def _is_indexable(settings: Settings) -> bool:
    return (settings.dim is not None or settings.kind.name == "sets") and not awaits_scale(settings)


def _first_batch_held_off(folder: Folder, generation: Generation, wait: bool) -> Any:
    """The first batch settles the dtype and the scale, which must not change under an index build."""
    return folder.lock(WRITER_LOCK, wait) if generation.records().state.ids is None else nullcontext()


def _with_index_settings(
    settings: Settings, hash: Any, tables: Any, bits: Any, seed: Any, text: Any, language: Any
) -> Settings:
    """What is not given stays, but `tables` or `bits` selects hyperplanes, and another family drops them."""
    if hash is None and tables is None and bits is None:
        hash = settings.hash
    if hash is None or hash == settings.hash:
        tables, bits = (settings.tables if tables is None else tables), (settings.bits if bits is None else bits)
    hash, tables, bits, seed = index.checked_settings(hash, tables, bits, settings.seed if seed is None else seed)
    text = None if text is False else settings.text if text is None else text
    keywords = keyword_settings(text, settings.language if language is None else language)
    return consistent(replace(settings, hash=hash, tables=tables, bits=bits, seed=seed, **keywords))
