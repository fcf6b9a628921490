"""Building a file or a folder aside, and giving it its name only when it is whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knnstore.errors import StateError
from knnstore.files import disk
from knnstore.files.locks import FileLock, is_held_by_this_thread


@contextmanager
def draft(path: str | Path, durable: bool = True) -> Iterator[Path]:
    """A name at which to make a file or a folder, which becomes `path` if the block succeeds.

    Close what you made before the block ends: Windows renames nothing that is open.
    """
    with workspace(path) as folder:
        name = folder / Path(path).name
        yield name
        publish(name, path, durable)


def publish(source: str | Path, path: str | Path, durable: bool = True) -> None:
    """Sync, rename, and sync the new name. It replaces a file, but never a folder that holds anything.

    Whoever fills a folder syncs the files in it.
    """
    with disk.reported(path):
        if durable:
            disk.sync(source)
        disk.rename(source, path)
        if durable:
            with suppress(PermissionError):  # a parent may be enterable and yet not readable
                disk.sync_folder(Path(path).parent)


def workspace_path(path: str | Path) -> Path:
    return Path(path).parent / f".{Path(path).name}.partial"


@contextmanager
def workspace(path: str | Path, timeout: float | None = None) -> Iterator[Path]:
    """An empty, hidden folder beside `path`, removed at the end.

    Attempts at one path take turns under a lock, so whatever one finds there was left by a killed process.
    """
    root = workspace_path(path)
    with disk.reported(path):
        lock = _locked(root / "lock", timeout)
    try:
        with disk.reported(path):
            _clear(root)
            work = root / "work"
            work /= str(disk.first_unused(0, lambda number: work / str(number)))
            work.mkdir(parents=True)
        yield work
    finally:
        _remove(root, lock)


def workspaces_in(folder: Path) -> list[Path]:
    return [root for root in folder.glob(workspace_path("*").name) if os.path.exists(root / "lock")]


def clear_abandoned(*roots: Path) -> None:
    """Remove those of these workspaces that killed processes left. Anything else of such a name stays."""
    for root in roots:
        with suppress(OSError):
            if not root.is_symlink() and set(os.listdir(root)) <= {"lock", "work"}:
                _remove(root, FileLock(os.fspath(root / "lock"), 0))


def _clear(root: Path) -> bool:
    disk.remove_folder(root / "work", lambda: clear_abandoned(root))
    return not os.path.lexists(root / "work")


def _remove(root: Path, lock: FileLock) -> None:
    with lock, suppress(OSError):  # the next attempt may have moved in already
        if lock.is_in_place() and _clear(root):  # not in a forked child
            lock.remove()
            root.rmdir()


def _locked(path: Path, timeout: float | None) -> FileLock:
    if is_held_by_this_thread(os.fspath(path)):
        raise StateError(f"this thread is already at work in {path.parent}")
    while True:
        # The attempt before this one removes the lock and its folder as it ends.
        os.makedirs(path.parent.parent, exist_ok=True)
        with suppress(FileExistsError):
            path.parent.mkdir()
        try:
            lock = FileLock(os.fspath(path), timeout)
        except FileNotFoundError:
            if path.parent.is_symlink() or path.is_symlink():
                raise
            continue
        if lock.is_in_place():
            return lock
        lock.release()
