"""The file operations that durability rests on. The stress tool injects its faults here and in `Change.commit`."""

import errno
import itertools
import os
import shutil
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from knnstore.errors import DamagedError, Error, ShortageError, StorageError
from knnstore.files.releases import quiet_at_exit

BINARY = getattr(os, "O_BINARY", 0)
SHARING_PATIENCE_SECONDS = 2.0
_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOLCK}
_WINDOWS_SHORTAGES = {1450, 1455}  # of system resources, of paging file

Identity = tuple[int, int]
Result = TypeVar("Result")

_unremoved: dict[str | Path, tuple[Identity | None, Callable[[], None]]] = {}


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
            is_shortage = error.errno in _SHORTAGES or getattr(error, "winerror", None) in _WINDOWS_SHORTAGES
            kind = ShortageError if is_shortage else StorageError
            raise kind(f"cannot use {self.path}: {error.strerror or error}") from error


class Descriptor:
    """One of a store's files, open until this is closed or dropped.

    Whoever will write opens a file `writable` before mapping it. In a container that copies it out of the image, and
    an earlier map would go on showing the image's.
    """

    number = -1

    def __init__(self, path: str, writable: bool) -> None:
        self.path = path
        try:
            self.number = os.open(path, (os.O_RDWR if writable else os.O_RDONLY) | BINARY)
        except (FileNotFoundError, NotADirectoryError):
            raise DamagedError(f"{path} is missing") from None
        status = os.fstat(self.number)
        self.identity: Identity = status.st_dev, status.st_ino
        self.size_at_opening = status.st_size

    @property
    def size(self) -> int:
        return os.fstat(self.number).st_size

    @quiet_at_exit
    def close(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)
            if _unremoved:
                retry_removals(self.path)

    __del__ = close


def status(path: str | Path) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def identity(path: str | Path) -> Identity | None:
    """Tells a file from one that later takes its name, for as long as the first is open or mapped."""
    found = status(path)
    return found and (found.st_dev, found.st_ino)


def version(path: str | Path) -> tuple[int, ...] | None:
    """Changes when the file is replaced or written to."""
    found = status(path)
    return found and (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def require_in_place(path: str, expected: Identity | None, found: Identity | None = None) -> None:
    if (found or identity(path)) != expected:
        raise StorageError(f"{path} was removed or replaced while it was open; open the store again")


def when_unshared(action: Callable[[], Result]) -> Result:
    """Windows refuses to open or rename a file while another process, or a virus scanner, is doing the other."""
    deadline = time.monotonic() + SHARING_PATIENCE_SECONDS
    while True:
        try:
            return action()
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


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
    _flush(descriptor, getattr(os, "fdatasync", os.fsync))


def sync_folder(path: str | Path) -> None:
    """Make the names in a folder durable. Windows has no call for it."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _flush(descriptor, os.fsync)
        finally:
            os.close(descriptor)


def _flush(descriptor: int, usual_call: Callable[[int], None]) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the data in the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        usual_call(descriptor)


def sync(path: str | Path) -> None:
    if os.path.isdir(path):
        sync_folder(path)
    else:
        with open(path, "r+b") as file:
            sync_file(file.fileno())


def rename(source: str | Path, target: str | Path) -> None:
    when_unshared(lambda: os.replace(source, target))


def remove_folder(path: str | Path, retry: Callable[[], None] | None = None) -> None:
    """Remove what can be removed. The rest is a leftover for the next writer.

    Windows removes no file that is open or mapped. There, this or `retry` runs again when the process lets go of one.
    """
    _remove_or_postpone(path, retry)


def _remove_or_postpone(path: str | Path, retry: Callable[[], None] | None = None) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if sys.platform == "win32" and os.path.exists(path):
        _unremoved[path] = identity(path), retry or partial(_remove_or_postpone, path)


def retry_removals(closed_file: str) -> None:
    for path in [path for path in list(_unremoved) if Path(closed_file).is_relative_to(path)]:
        with suppress(KeyError, OSError):
            left, retry = _unremoved.pop(path)
            if left == identity(path):
                retry()


def first_unused(number: int, path_of: Callable[[int], str | Path]) -> int:
    """The first number from this one on whose path no leftover has."""
    return next(number for number in itertools.count(number) if not os.path.lexists(path_of(number)))


def remove_with(owner: object, path: str | Path) -> weakref.finalize:
    """Remove a folder when `owner` goes or the result is called, but not in a forked child."""
    process, reference = os.getpid(), weakref.ref(owner)

    def remove() -> None:
        if os.getpid() == process:
            if sys.platform == "win32":  # at exit, the owner may still have its files open
                getattr(reference(), "close", bool)()
            remove_folder(path)

    return weakref.finalize(owner, remove)


def folder_bytes(path: str) -> int:
    total = 0
    for parent, _, names in os.walk(path):
        for name in names:
            try:
                total += os.stat(os.path.join(parent, name)).st_size
            except FileNotFoundError:  # another process is tidying up
                continue
    return total
