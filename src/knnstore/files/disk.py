"""The file operations that durability rests on. The stress tool injects its faults here and in `environment`."""

import errno
import os
import shutil
import sys

import lmdb

from knnstore.errors import DamagedError, Error, StorageError

BINARY = getattr(os, "O_BINARY", 0)


class reported:
    """A context that turns a failure of the system or of LMDB into a StorageError naming the path."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, Error):
            return
        if isinstance(error, OSError):
            raise StorageError(f"cannot use {self._path}: {error.strerror or error}") from error
        if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.InvalidError):
            raise DamagedError(f"{self._path} is damaged: {error}") from error
        if isinstance(error, lmdb.Error):
            # LMDB reports a short write as a plain I/O error.
            hint = "; the disk may be full" if os.strerror(errno.EIO) in str(error) else ""
            raise StorageError(f"cannot use {self._path}: {error}{hint}") from error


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


def sync_folder(path: str) -> None:
    """Make the names in a folder durable. Windows has no call for it."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_file(path: str, data: bytes, durable: bool) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | BINARY, 0o666)
    try:
        write_at(descriptor, data, 0)
        if durable:
            sync_file(descriptor)
    finally:
        os.close(descriptor)


def rename(source: str, target: str) -> None:
    os.replace(source, target)


def remove_folder(path: str) -> None:
    """Remove what can be removed. The rest is a leftover for the next writer."""
    shutil.rmtree(path, ignore_errors=True)


def folder_bytes(path: str) -> int:
    total = 0
    for parent, _, names in os.walk(path):
        for name in names:
            try:
                total += os.stat(os.path.join(parent, name)).st_size
            except FileNotFoundError:  # another process is tidying up
                continue
    return total
