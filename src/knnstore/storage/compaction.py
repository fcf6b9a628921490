"""Compaction: the live rows, in insertion order, become a new generation while readers and writers go on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from knnstore.errors import StorageError
from knnstore.files import disk
from knnstore.storage.folder import WRITER_LOCK, Folder, generation_number, generation_path
from knnstore.storage.generation import Generation
from knnstore.storage.lmdb.snapshot import Change
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import ATTRIBUTES_KEY, PLANES_KEY, QUERIES_KEY, State
from knnstore.storage.writer import Writer


def compact(folder: Folder, build_index: Callable[[Generation], None]) -> None:
    with folder.upkeep() as old:
        before = old.records()
        if not before.rows:
            return
        number = generation_number(old) + 1
        try:
            new = Generation(generation_path(folder.path, number), True, folder.durable, before.settings)
            copied = before.in_insertion_order(before.live_rows())
            writer = Writer(new)
            writer.take_over(before.state, len(copied))
            writer.append_copies(before, copied, np.arange(len(copied)))
            writer.commit()
            _copy_values(old, new, (PLANES_KEY, QUERIES_KEY))
            build_index(new)
            if folder.durable:
                disk.sync_folder(folder.path)
            with folder.lock(WRITER_LOCK):
                _catch_up(before, copied, old.trim(), Writer(new))
                _copy_values(old, new, (ATTRIBUTES_KEY,))
                old.commit(lambda change, state: replace(state, successor=number))
        finally:
            # Whichever of the two lost goes.
            with suppress(StorageError, OSError):
                folder.remove_other_generations()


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
    writer.append_copies(now, added, serials)
    writer.commit()


def _copy_values(old: Generation, new: Generation, keys: tuple[bytes, ...]) -> None:
    with old.view() as view:
        values = {key: payload for key in keys if (payload := view.snapshot.get(key)) is not None}

    def put_values(change: Change, state: State) -> None:
        for key, payload in values.items():
            change.put(key, payload)

    if values:
        new.commit(put_values)
