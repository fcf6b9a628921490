"""Locks between threads and processes. The system releases them when their holder dies."""

import os
import sys
import time
from collections.abc import Callable
from threading import get_ident
from typing import Self

from knnstore.errors import LockTimeoutError
from knnstore.files import disk
from knnstore.files.releases import quiet_at_exit

if sys.platform == "win32":
    from knnstore.files import byte_locks
else:
    import fcntl

POLL_SECONDS = 0.001

# By the id of each FileLock: its descriptor, its path and its thread.
_open_locks: dict[int, tuple[int, str, int]] = {}


class FileLock:
    """One holding of a lock on a file, taken at construction. `timeout` None waits for ever.

    Each holding has its own descriptor, so threads exclude each other as processes do.
    """

    def __init__(self, path: str, timeout: float | None) -> None:
        descriptor = disk.when_unshared(lambda: os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
        _open_locks[id(self)] = descriptor, path, get_ident()
        try:
            wait_until(lambda: _take(descriptor, wait=timeout is None), path, timeout)
        except BaseException:
            self.release()
            raise

    @quiet_at_exit
    def release(self) -> None:
        if opened := _open_locks.pop(id(self), None):
            try:
                _give_back(opened[0])  # a child forked a moment ago may still have a copy of the descriptor
            finally:
                os.close(opened[0])

    def is_in_place(self) -> bool:
        """Whether the lock is held, and on the file that is now at its path."""
        try:
            descriptor, path, _ = _open_locks[id(self)]
            return os.path.samestat(os.fstat(descriptor), os.stat(path))
        except (KeyError, FileNotFoundError):
            return False

    def remove(self) -> None:
        """Remove the file. Those who were waiting for it must check `is_in_place`."""
        path = _open_locks[id(self)][1]
        if sys.platform == "win32":  # it removes no file that anyone has open
            self.release()
        os.unlink(path)

    # Ctrl-C can fall between taking the lock and entering its `with`.
    __del__ = release

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_held_by_this_thread(path: str) -> bool:
    return any(opened[1:] == (path, get_ident()) for opened in _open_locks.copy().values())


def wait_until(is_taken: Callable[[], bool], path: str, timeout: float | None) -> None:
    started = time.monotonic()
    while not is_taken():
        if timeout is not None and time.monotonic() - started >= timeout:
            raise LockTimeoutError(f"another writer held {path} for more than {timeout:g} s")
        time.sleep(POLL_SECONDS)


if sys.platform == "win32":

    def _take(descriptor: int, wait: bool) -> bool:
        return byte_locks.try_lock(descriptor, 0, 1, False)

    def _give_back(descriptor: int) -> None:
        byte_locks.unlock(descriptor, 0, 1)

else:

    def _take(descriptor: int, wait: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _give_back(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _forget_inherited() -> None:
    # A child that kept the descriptors would hold the locks on after its parent was killed.
    while _open_locks:
        os.close(_open_locks.popitem()[1][0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited)
