"""The file operations that durability rests on. The stress tool injects its faults here and in `environment`."""

import os
import shutil
import sys
import weakref
from pathlib import Path

from knnstore.errors import Error, StorageError

BINARY = getattr(os, "O_BINARY", 0)


class reported:
    """A context that turns a failure of the system into a StorageError naming the path."""

    def __init__(self, path: str | Path) -> None:
        self.path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.raise_ours(error)

    def raise_ours(self, error: BaseException) -> None:
        if isinstance(error, OSError) and not isinstance(error, Error):
            raise StorageError(f"cannot use {self.path}: {error.strerror or error}") from error


def write_at(descriptor: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest.nbytes:
        if sys.platform == "win32":
            os.lseek(descriptor, offset, os.SEEK_SET)
            written = os.write(descriptor, rest)
        else:
            written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written


def sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the data in the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(path: str | Path) -> None:
    """Make the names in a folder durable. Windows has no call for it."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync(path: str | Path) -> None:
    if os.path.isdir(path):
        sync_folder(path)
    else:
        with open(path, "r+b") as file:
            sync_file(file.fileno())


def rename(source: str | Path, target: str | Path) -> None:
    os.replace(source, target)


def remove_folder(path: str | Path) -> None:
    """Remove what can be removed. The rest is a leftover for the next writer."""
    shutil.rmtree(path, ignore_errors=True)


def remove_with(owner: object, path: str | Path) -> weakref.finalize:
    """Remove a folder when `owner` goes or the result is called, but not in a forked child."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: remove_folder(path) if os.getpid() == process else None)


def folder_bytes(path: str) -> int:
    total = 0
    for parent, _, names in os.walk(path):
        for name in names:
            try:
                total += os.stat(os.path.join(parent, name)).st_size
            except FileNotFoundError:  # another process is tidying up
                continue
    return total
