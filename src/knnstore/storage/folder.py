"""A store's folder as its writers see it: creating it, its two locks, and tidying up after a crash."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from knnstore.errors import LockTimeoutError, StateError, StorageError, StoreExistsError, StoreNotFoundError
from knnstore.files import disk
from knnstore.files.locks import FileLock, is_held_by_this_thread
from knnstore.storage import marker
from knnstore.storage.generation import Generation
from knnstore.storage.layout import UPKEEP_LOCK, WRITER_LOCK, generation_path, generation_paths, holds_store
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.reader import Reader
from knnstore.storage.records.state import Settings
from knnstore.storage.waste import Waste
from knnstore.storage.writer import Writer


class Folder(Reader):
    """`durable` False leaves out every sync. `timeout` bounds each wait for a lock."""

    def __init__(self, path: str, writable: bool, durable: bool, timeout: float | None) -> None:
        super().__init__(path, writable, durable)
        self.timeout = timeout
        self.waste = Waste()
        self.removal: weakref.finalize | None = None
        self._lock_paths = {name: os.path.join(path, name) for name in (WRITER_LOCK, UPKEEP_LOCK)}

    def open(self) -> None:
        with reported(self.path):
            if not holds_store(self.path):
                raise StoreNotFoundError(f'there is no store at {self.path}; mode "a" creates one')
            if self.writable and not os.access(self.path, os.W_OK):
                raise StorageError(f'no permission to write to {self.path}; mode "r" reads it')
            if self.writable:
                with suppress(LockTimeoutError), self._lock_file(WRITER_LOCK, 0):
                    self._reopen(None, trim=True)
            generation = self.generation()
            if self.writable:
                self._tidy_if_idle(generation)

    def create(self, settings: Settings, exist_ok: bool) -> bool:
        """Make the store unless it is there, and say whether it was made."""
        with reported(self.path):
            if not holds_store(self.path):
                os.makedirs(self.path, exist_ok=True)
                with self._lock_file(WRITER_LOCK, self.timeout):
                    if not holds_store(self.path):
                        with marker.creation(self.path, self.durable):
                            Generation(generation_path(self.path, 1), True, self.durable, settings)
                        self._reopen(None)
                        return True
        if not exist_ok:
            raise StoreExistsError(f'there is already a store at {self.path}; mode "a" opens it')
        return False

    def close(self) -> None:
        super().close()
        if self.removal is not None:
            self.removal()

    def lock(self, name: str, wait: bool = True, patience: float | None = None) -> FileLock:
        """`patience` bounds the wait further than `timeout` does."""
        if self.closed:
            raise self._closed_error()
        if not self.writable:
            raise StateError(f'{self.path} is open for reading only; mode "r+" or "a" allows writing')
        if wait and is_held_by_this_thread(self._lock_paths[WRITER_LOCK]):
            raise StateError("this thread has a transaction open on the store; write through it, or end it first")
        limits = [limit for limit in (self.timeout, patience) if limit is not None]
        timeout = min(limits, default=None)
        lock = self._lock_file(name, timeout if wait else 0)
        try:
            # A killed process loses its locks one by one, so the last holder's commit may still be hidden.
            with reported(self.path):
                self._latest()[0].environment.await_commit(timeout)
                if name == UPKEEP_LOCK:
                    self.generation().await_index_commit(timeout)
        except BaseException:
            lock.release()
            raise
        return lock

    def writer(self) -> Writer:
        """A writer on the current generation. Needs the writer lock."""
        with reported(self.path):
            return Writer(self._generation_to_write(), self.timeout)

    @contextmanager
    def upkeep(self, wait: bool = True) -> Iterator[Generation]:
        """Hold the upkeep lock, under which no one else changes the index or the generation."""
        with self.lock(UPKEEP_LOCK, wait), reported(self.path):
            yield self.remove_other_generations()

    def next_generation_number(self, current: Generation) -> int:
        return disk.first_unused(current.number + 1, lambda number: generation_path(self.path, number))

    def remove_other_generations(self) -> Generation:
        """Remove every generation but the current one, and return it. Needs the upkeep lock."""
        generation = self._generation_to_write()
        if others := self._other_generations(generation):
            if (start := marker.read(self.path)).generation != generation.number:
                marker.write(self.path, start._replace(generation=generation.number), self.durable)
                self._marker_version = marker.version(self.path)
            elif self.durable:  # whoever renamed the marker may have died before syncing it
                disk.sync_folder(self.path)
            for path in others:
                disk.remove_folder(path)
        return generation

    def _lock_file(self, name: str, timeout: float | None) -> FileLock:
        with reported(self.path):
            return FileLock(self._lock_paths[name], timeout)

    def _other_generations(self, generation: Generation) -> list[str]:
        return [path for path in generation_paths(self.path) if path != generation.path]

    def _tidy_if_idle(self, generation: Generation) -> None:
        # Tidying is no condition for opening: it may meet a compaction, or a full disk.
        with suppress(OSError):
            if self._other_generations(generation) or generation.other_indexes(generation.latest.state.index):
                with self.upkeep(wait=False) as current:
                    current.remove_other_indexes()

    def _generation_to_write(self) -> Generation:
        if marker.version(self.path) != self._marker_version:  # a replaced generation may not have been removed
            self.follow_replacement()
        generation = self._latest()[0]
        if self._was_replaced or not generation.environment.is_in_place():
            raise StorageError(f"{self.path} was removed or replaced while it was open; open it again")
        return generation
