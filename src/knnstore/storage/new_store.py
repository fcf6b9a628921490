"""A store that is built aside, and appears at its path only when it is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knnstore.errors import StorageError, StoreExistsError
from knnstore.files import disk, drafts
from knnstore.files.locks import FileLock
from knnstore.storage import marker
from knnstore.storage.folder import DRAFT, WRITER_LOCK, generation_path, holds_store


@contextmanager
def new_store(path: str, timeout: float | None) -> Iterator[str]:
    """Where to make the store. The block must close it."""
    # An empty folder is filled from within: it may be a mount point, which cannot be replaced.
    inside = os.path.isdir(path) and _is_free(path)
    with drafts.workspace(os.path.join(path, DRAFT) if inside else path, timeout) as workspace:
        _check_free(path)
        draft = workspace / DRAFT
        yield str(draft)
        _check_free(path)
        if os.path.isdir(path):
            with disk.reported(path), FileLock(os.path.join(path, WRITER_LOCK), timeout):
                _check_free(path)
                _move_in(draft, path)
        else:
            drafts.publish(draft, path)


def _is_free(path: str) -> bool:
    with suppress(StorageError), disk.reported(path):
        return not holds_store(path)
    return False


def _check_free(path: str) -> None:
    if os.path.lexists(path) and not _is_free(path):
        raise StoreExistsError(f"{path} exists, and is never overwritten")


def _move_in(draft: Path, path: str) -> None:
    number = marker.read_generation(str(draft))
    with marker.creation(path, number, durable=True):
        drafts.publish(generation_path(str(draft), number), generation_path(path, number))
