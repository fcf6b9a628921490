"""Backup: one commit copied into a new store."""

import os
import warnings
from contextlib import closing
from dataclasses import replace

from knnstore.errors import DamagedError, IndexWarning, InputError
from knnstore.files.array_file import Appender
from knnstore.storage import marker
from knnstore.storage.folder import Folder, generation_path
from knnstore.storage.generation import Generation
from knnstore.storage.index_file import TABLES
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.lmdb.snapshot import Change
from knnstore.storage.new_store import new_store
from knnstore.storage.records.records import Records, file_lengths
from knnstore.storage.records.state import SETTINGS_KEY, STATE_KEY, State
from knnstore.storage.view import View


def backup(folder: Folder, target: str) -> None:
    if target.startswith(folder.path + os.sep):
        raise InputError(f"cannot back {folder.path} up into itself")
    settings = folder.generation().latest.settings
    with reported(target), new_store(target, folder.timeout) as draft:
        os.mkdir(draft)
        with closing(Generation(generation_path(draft, 1), True, True, settings)) as copy:
            _copy(folder, copy)
        marker.write(draft, 1, durable=True)


def _copy(folder: Folder, copy: Generation) -> None:
    # The arrays need no transaction, so the snapshot ends before the bulk of the work.
    with folder.read() as view:
        records = view.records
        _copy_index(view, copy)

        def copy_entries(change: Change, state: State) -> None:
            change.append(item for item in view.snapshot.items() if item[0] not in (STATE_KEY, SETTINGS_KEY))

        copy.commit(copy_entries)
    records.check_live_rows()
    _copy_arrays(records, copy)

    def count_rows(change: Change, state: State) -> State:
        change.put(SETTINGS_KEY, records.settings.pack())
        return replace(records.state, index=state.index, settings_commit=change.id)

    copy.commit(count_rows)


def _copy_index(view: View, copy: Generation) -> None:
    try:
        if view.index_problem is not None:
            raise DamagedError(view.index_problem)
        if view.index_stamp is not None:
            with copy.new_index() as draft:
                for table in TABLES:
                    draft.put(table, view.index_items(table))
                draft.publish()
    except DamagedError as error:
        warnings.warn(f"the backup has no index until rebuild(), because {error}", IndexWarning, stacklevel=5)


def _copy_arrays(records: Records, copy: Generation) -> None:
    lengths = file_lengths(records.state, records.settings)
    for source, target, length in zip(records.files, copy.files, lengths, strict=True):
        appender = Appender(target, 0)
        appender.append(memoryview(source.mapped(length))[:length])
        appender.finish()
        appender.sync()
