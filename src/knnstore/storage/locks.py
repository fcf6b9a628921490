"""Locks between threads and processes. The system releases them when their holder dies."""

import os
import sys
import time
from threading import get_ident
from typing import Self

from knnstore.errors import LockTimeoutError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

POLL_SECONDS = 0.001

_open_locks: set["FileLock"] = set()


class FileLock:
    """One holding of a lock on a file, taken at construction. `timeout` None waits for ever.

    Each holding has its own descriptor, so threads exclude each other as processes do.
    """

    _descriptor: int | None = None

    def __init__(self, path: str, timeout: float | None, *, shared: bool = False, create: bool = True) -> None:
        self._holder: tuple[str, int] | None = None
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
        _open_locks.add(self)
        try:
            if not _take(self._descriptor, shared, wait=False):
                _wait(self._descriptor, path, shared, timeout)
            self._holder = path, get_ident()
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                if sys.platform != "win32":
                    # A child forked a moment ago may still have a copy of the descriptor.
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
            finally:
                _open_locks.discard(self)
                os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_held_by_this_thread(path: str) -> bool:
    return any(lock._holder == (path, get_ident()) for lock in _open_locks.copy())


def _take(descriptor: int, shared: bool, wait: bool) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except (BlockingIOError, PermissionError):
        return False
    return True


def _wait(descriptor: int, path: str, shared: bool, timeout: float | None) -> None:
    started = time.monotonic()
    while not _take(descriptor, shared, wait=timeout is None):
        if timeout is not None and time.monotonic() - started >= timeout:
            raise LockTimeoutError(f"another writer held {path} for more than {timeout:g} s")
        time.sleep(POLL_SECONDS)


def _forget_inherited() -> None:
    # A child that kept the descriptors would hold the locks on after its parent was killed.
    while _open_locks:
        lock = _open_locks.pop()
        if lock._descriptor is not None:
            os.close(lock._descriptor)
            lock._descriptor = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_inherited)
