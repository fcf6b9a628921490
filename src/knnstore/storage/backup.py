"""Backup: the live points of one commit, copied into a new store."""

import os
from dataclasses import replace

from knnstore.errors import DamagedError, InputError
from knnstore.files.array_file import Appender
from knnstore.storage import marker
from knnstore.storage.compaction import Indexer, copy_live_rows, put_value
from knnstore.storage.folder import Folder
from knnstore.storage.generation import Generation
from knnstore.storage.index_file import TABLES
from knnstore.storage.layout import generation_path
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.new_store import new_store
from knnstore.storage.records.records import Records, file_lengths
from knnstore.storage.records.state import ATTRIBUTES_KEY, SETTINGS_KEY, STATE_KEY
from knnstore.storage.view import View
from knnstore.values.progress import advance

_OWN_KEYS = (STATE_KEY, SETTINGS_KEY)


def backup(folder: Folder, target: str, build_index: Indexer) -> None:
    if target.startswith(folder.path + os.sep):
        raise InputError(f"cannot back {folder.path} up into itself")
    with reported(target), new_store(target, folder.timeout) as draft:
        _copy(folder, draft, build_index)
        marker.write(draft, marker.new(1), durable=True)


def _copy(folder: Folder, draft: str, build_index: Indexer) -> None:
    """The copy's files close as this returns, before they are renamed."""
    os.mkdir(draft)
    # Rows need no transaction, so the snapshot ends before the bulk of the work.
    with folder.read() as view:
        records, queries, attributes = view.records, view.calibration_queries(), view.snapshot.get(ATTRIBUTES_KEY)
        copy = Generation(generation_path(draft, 1), True, True, records.settings)
        # Dead rows have left their mark on the labels, the lookup tables and the index, so those are made anew.
        is_indexed = not records.state.dead and _copy_entries(view, copy)
    if records.state.dead:
        copy_live_rows(records, queries, copy)
        put_value(copy, ATTRIBUTES_KEY, attributes)
    else:
        advance("Copying")
        records.check_live_rows()
        _copy_arrays(records, copy)
        copy.commit(lambda _, state: replace(records.state, index=state.index, settings_commit=state.settings_commit))
    if not is_indexed:
        build_index(copy)


def _copy_entries(view: View, copy: Generation) -> bool:
    """Copy what LMDB holds, and say whether the index was fit to be copied too."""
    copy.commit(lambda change, _: change.append(item for item in view.snapshot.items() if item[0] not in _OWN_KEYS))
    if view.index_stamp is not None:
        try:
            with copy.new_index() as draft:
                for table in TABLES:
                    draft.put(table, view.index_items(table))
                draft.publish()
        except DamagedError:
            return False
    return view.index_problem is None


def _copy_arrays(records: Records, copy: Generation) -> None:
    lengths = file_lengths(records.state, records.settings)
    for source, target, length in zip(records.files, copy.files, lengths, strict=True):
        appender = Appender(target, 0)
        appender.append(source.mapped(length)[:length])
        appender.finish()
        appender.sync()
