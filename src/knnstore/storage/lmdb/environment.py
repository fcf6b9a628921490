"""One LMDB environment: opened once per process, grown on demand, and closed in forked children."""

# Its fork hook takes a lock that running queries need. Hooks run last registered first, so ours must come later.
import concurrent.futures.thread  # noqa: F401
import os
import threading
import time
import weakref
from collections.abc import Callable

import lmdb

from knnstore.errors import DamagedError, StorageError
from knnstore.storage.lmdb import gate
from knnstore.storage.lmdb.database import Database, file_identity
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.lmdb.snapshot import Change, Snapshot

_environments: "weakref.WeakValueDictionary[tuple[int, int], Environment]" = weakref.WeakValueDictionary()
_opening = threading.RLock()


def open_environment(path: str, durable: bool, tables: tuple[str, ...] = (), create: bool = False) -> "Environment":
    """The environment in a folder, shared with the rest of the process. It closes when its last user lets go."""
    data_path = os.path.join(path, "data.mdb")
    with _opening:
        if not create:
            try:
                environment = _environments.get(file_identity(data_path))
            except (FileNotFoundError, NotADirectoryError):
                raise DamagedError(f"{data_path} is missing") from None
            if environment is not None:
                return environment
        environment = Environment(path, durable, tables, create)
        _environments[environment.identity] = environment
        return environment


class Environment(Database):
    """Runs transactions on a database."""

    def snapshot(self) -> Snapshot:
        while True:
            try:
                return Snapshot(self)
            except lmdb.MapResizedError:
                self._grow()
            except lmdb.ReadersFullError:
                if not self.handle.reader_check():
                    time.sleep(gate.POLL_SECONDS)
            except (lmdb.Error, OSError):
                with reported(self.path):
                    raise

    def write(self, edit: Callable[[Change], None]) -> None:
        """Commit what `edit` does. It runs again from the start if the map had to grow."""

        def attempt() -> None:
            with Change(self, write=True, commits=True) as change:
                self.handle.reader_check()
                edit(change)
                change.commit()

        self._retrying(attempt)

    def settle(self) -> None:
        """Bring to light a commit whose writer died between writing it and announcing it to readers.

        LMDB does so when its write mutex is next taken. Whoever is about to overwrite or remove files on the
        strength of what is committed calls this first.
        """
        self._retrying(lambda: Change(self, write=True, commits=False).close())

    def settle_if_behind(self) -> None:
        """For a reader, which should not otherwise wait for the write mutex."""
        with self.snapshot() as snapshot:
            is_behind = snapshot.id < self.handle.info()["last_txnid"]
        if is_behind and not self.unregistered:
            self.settle()

    def close(self) -> None:
        """Close at once. Only for an environment that nobody else can have opened."""
        with _opening:
            _environments.pop(self.identity, None)
            self.handle.close()
            self._file.close()
            self.commit_cells = []

    def _retrying(self, attempt: Callable[[], None]) -> None:
        with reported(self.path):
            while True:
                try:
                    return attempt()
                except (lmdb.MapFullError, lmdb.MapResizedError):
                    self._grow()

    def _grow(self) -> None:
        if threading.get_ident() in gate.holders(self.number):
            raise StorageError(f"{self.data_path} outgrew its map while this thread was reading it")
        with self._remapping, reported(self.path):
            try:
                gate.pause(self.number)
                needed = max(self.handle.info()["map_size"], os.path.getsize(self.data_path))
                self.handle.set_mapsize(2 * needed)
            finally:
                gate.resume(self.number)


def _before_fork() -> None:
    # In this order, because a thread that holds a ticket may still need to open an environment.
    gate.pause(gate.EVERY_ENVIRONMENT)
    _opening.acquire()


def _after_fork_in_parent() -> None:
    gate.resume(gate.EVERY_ENVIRONMENT)
    _opening.release()


def _after_fork_in_child() -> None:
    global _opening
    _opening = threading.RLock()
    gate.reset()
    for environment in list(_environments.values()):
        if not gate.holders(environment.number):
            environment.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
