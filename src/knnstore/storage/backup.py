"""Backup: one commit copied into a hidden folder, which gets the wanted name only when it is whole."""

import errno
import os
import warnings
from dataclasses import replace

from knnstore.errors import DamagedError, IndexWarning, InputError, StoreExistsError
from knnstore.files import disk
from knnstore.files.array_file import Appender
from knnstore.files.locks import FileLock
from knnstore.storage import marker
from knnstore.storage.folder import WRITER_LOCK, Folder, generation_path
from knnstore.storage.generation import Generation
from knnstore.storage.index_file import TABLES
from knnstore.storage.lmdb.snapshot import Change
from knnstore.storage.records.records import Records, file_lengths
from knnstore.storage.records.state import SETTINGS_KEY, STATE_KEY, State
from knnstore.storage.view import View


def backup(folder: Folder, target: str) -> None:
    parent, name = os.path.split(target)
    if target.startswith(folder.path + os.sep):
        raise InputError(f"cannot back {folder.path} up into itself")
    draft = os.path.join(parent, f".{name}.partial-backup")
    with disk.reported(target):
        _check_free(target)
        os.makedirs(draft, exist_ok=True)
        with FileLock(os.path.join(draft, WRITER_LOCK), folder.timeout):
            _check_free(target)  # another backup to the same place may have just finished
            try:
                disk.remove_folder(generation_path(draft, 1))  # left by a killed backup
                _copy(folder, generation_path(draft, 1))
                marker.write(draft, 1, durable=True)
                _move(draft, target)
            except BaseException:
                disk.remove_folder(draft)
                raise
        disk.sync_folder(parent)


def _check_free(target: str) -> None:
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise StoreExistsError(f"{target} exists; a backup never overwrites")


def _move(draft: str, target: str) -> None:
    try:
        disk.rename(draft, target)  # fails unless the target is missing or an empty folder
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            _check_free(target)
        raise


def _copy(folder: Folder, path: str) -> None:
    copy = Generation(path, True, True, folder.generation().latest.settings)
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
    copy.environment.close()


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
