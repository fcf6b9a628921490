"""A store that is built aside, and appears at its path only when it is whole."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from knnstore.errors import StorageError, StoreExistsError
from knnstore.files import disk, drafts
from knnstore.files.locks import FileLock
from knnstore.storage import marker
from knnstore.storage.folder import Folder
from knnstore.storage.layout import WRITER_LOCK, generation_path, holds_store

_DRAFT = "store"


@contextmanager
def new_store(path: str, timeout: float | None, replace: bool = False) -> Iterator[str]:
    """Where to make the store. The block must close it."""
    clear_abandoned(path)
    # Those of other names too: backups are often named by date, so no second attempt comes.
    drafts.clear_abandoned(*drafts.workspaces_in(Path(path).parent))
    _checked_place(path, replace)
    # A folder is filled from within: it may be a mount point, which cannot be replaced.
    with drafts.workspace(os.path.join(path, _DRAFT) if os.path.isdir(path) else path, timeout) as workspace:
        _checked_place(path, replace)
        draft = str(workspace / _DRAFT)
        yield draft
        with disk.reported(path):
            generation = Folder(draft, True, True, None).generation().path
            if _checked_place(path, replace):
                _replace(generation, path, timeout)
            elif os.path.isdir(path):
                with FileLock(os.path.join(path, WRITER_LOCK), timeout):
                    _checked_place(path, False)
                    with marker.creation(path, durable=True):
                        drafts.publish(generation, generation_path(path, 1))
            else:
                drafts.publish(draft, path)


def clear_abandoned(path: str) -> None:
    """Remove the copy that a killed attempt to make the store at `path` left, beside the folder or inside it."""
    drafts.clear_abandoned(drafts.workspace_path(path), drafts.workspace_path(os.path.join(path, _DRAFT)))


def _checked_place(path: str, replace: bool) -> bool:
    """Whether there is a store to replace. Raises if anything else is in the way."""
    with disk.reported(path), suppress(StorageError, PermissionError):
        if not (is_taken := holds_store(path)) or replace:
            return is_taken
    raise StoreExistsError(f"{path} exists, and is never overwritten")


def _replace(generation: str, path: str, timeout: float | None) -> None:
    """The marker gets a new tag, so stores that are open know not to write to the new one."""
    with closing(Folder(path, True, True, timeout)) as folder, folder.upkeep() as old, folder.lock(WRITER_LOCK):
        number = folder.next_generation_number(old)
        drafts.publish(generation, generation_path(path, number))
        marker.write(path, marker.new(number), durable=True)
        disk.remove_folder(old.path)
