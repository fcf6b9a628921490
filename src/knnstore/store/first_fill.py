"""Making a store together with its first points, so that a failure leaves no empty store in the next try's way."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from knnstore.errors import StoreExistsError
from knnstore.files.disk import sync_folder
from knnstore.store import create
from knnstore.store.store import Store


def holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def new_store(path: Path, **settings: Any) -> AbstractContextManager[Store]:
    """A store for the block to fill, at a path that holds nothing. If the block fails, the path is as it was."""
    # An empty folder may be a mount point, which cannot be replaced.
    return _in_place(path, settings) if path.exists() else _under_another_name(path, settings)


@contextmanager
def _under_another_name(path: Path, settings: dict[str, Any]) -> Iterator[Store]:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with create.open(draft, "x", **settings) as store:
            yield store
        try:
            draft.rename(path)
        except OSError as error:
            raise StoreExistsError(f"{path} was made by someone else meanwhile, so nothing was added") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync_folder(str(path.parent))


@contextmanager
def _in_place(path: Path, settings: dict[str, Any]) -> Iterator[Store]:
    with create.open(path, "x", **settings) as store:
        try:
            yield store
        except BaseException:
            if not len(store):
                store.close()
                for entry in path.iterdir():
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            raise
