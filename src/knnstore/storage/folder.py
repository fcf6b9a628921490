"""A store's folder: creating it, finding its current generation, its two locks, and tidying up after a crash."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from knnstore.errors import (
    DamagedError,
    LockTimeoutError,
    StateError,
    StorageError,
    StoreExistsError,
    StoreNotFoundError,
)
from knnstore.files import disk
from knnstore.files.locks import FileLock, is_held_by_this_thread
from knnstore.storage import marker
from knnstore.storage.generation import Generation
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.marker import GENERATION_PREFIX
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import Settings
from knnstore.storage.view import CachedView, View
from knnstore.storage.waste import Waste
from knnstore.storage.writer import Writer

WRITER_LOCK = "writer.lock"
UPKEEP_LOCK = "upkeep.lock"
CHECK_SECONDS = 0.5  # between looks at whether the folder was swapped or restored
# What systems and tools put in a folder that its owner sees as empty. Hidden names count too.
_CLUTTER = {"lost+found", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir", "icon\r"}

_folders: "weakref.WeakSet[Folder]" = weakref.WeakSet()


def generation_path(folder: str, number: int) -> str:
    return os.path.join(folder, f"{GENERATION_PREFIX}{number:06d}")


def generation_number(generation: Generation) -> int:
    return int(os.path.basename(generation.path).removeprefix(GENERATION_PREFIX))


def _is_generation(name: str) -> bool:
    return name.startswith(GENERATION_PREFIX) and name.removeprefix(GENERATION_PREFIX).isdigit()


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def holds_store(path: str) -> bool:
    """Whether a store is there. False means that one could be made; anything else at the path raises."""
    for _ in range(2):  # a listing can miss a marker that is being renamed into place
        try:
            names = set(os.listdir(path))
        except FileNotFoundError:
            return False
        except OSError as error:
            if isinstance(error, NotADirectoryError) or os.path.isfile(path):
                raise StorageError(f"{path} is a file, and a store is a folder") from None
            raise
        if marker.NAME in names:
            return True
        if marker.CREATION_NAME in names or all(map(_is_clutter, names - {WRITER_LOCK})):
            return False
    if any(map(_is_generation, names)):
        raise DamagedError(f"{os.path.join(path, marker.NAME)} is missing")
    raise StorageError(f"{path} is not a store, and is not empty")


class Folder:
    """`durable` False leaves out every sync. `timeout` bounds each wait for a lock."""

    def __init__(self, path: str, writable: bool, durable: bool, timeout: float | None) -> None:
        self.path, self.writable, self.durable, self.timeout = path, writable, durable, timeout
        self.closed = False
        self.waste = Waste()
        self.removal: weakref.finalize | None = None
        self.on_move: weakref.WeakMethod | None = None  # lets go of what its owner keeps of the old generation
        self._generation: Generation | None = None
        self._marker_version: tuple[int, ...] | None = None
        self._identity: disk.Identity | None = None
        self._was_replaced, self._next_check = False, 0.0
        self._lock_paths = {name: os.path.join(path, name) for name in (WRITER_LOCK, UPKEEP_LOCK)}
        _folders.add(self)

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
                        with marker.creation(self.path, 1, self.durable):
                            generation = Generation(generation_path(self.path, 1), True, self.durable, settings)
                        self._adopt(generation, marker.version(self.path))
                        return True
        if not exist_ok:
            raise StoreExistsError(f'there is already a store at {self.path}; mode "a" opens it')
        return False

    def close(self) -> None:
        """Calls under way finish on the files they hold, which close after the last of them."""
        self.closed = True
        self._generation = None
        if self.removal is not None:
            self.removal()

    def read(self) -> View:
        """The latest commit, in whichever generation is current."""
        return self._read()[1]

    def records(self) -> Records:
        return self._latest()[1]

    def cached_view(self) -> CachedView | None:
        """The view that was last cached, if nothing has been committed since."""
        if monotonic() > self._next_check:
            self.follow_replacement()
        generation = self._generation
        view = None if generation is None else generation.cached_view
        if view is not None and view.next[0] < view.commit and view.next_in_index[0] < view.index_commit:
            return view
        return None

    def cache(self, view: View) -> None:
        generation = self._generation
        if generation is not None and generation.files is view.records.files and self.cached_view() is None:
            generation.cached_view = CachedView(view)

    def generation(self) -> Generation:
        """The current generation, with its index opened."""
        generation, view = self._read()
        view.__exit__()
        return generation

    def last_seen_generation(self) -> Generation:
        return self._generation or self._reopen(None)

    def follow_replacement(self) -> None:
        """If the files are no longer those that were opened, and a store is at the path, move to that."""
        if (generation := self._generation) is not None:
            with reported(self.path):
                if not self._is_in_place(generation) and marker.version(self.path) is not None:
                    self._reopen(generation)
                else:
                    generation.forget_stale_index()
        self._next_check = monotonic() + CHECK_SECONDS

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
        return disk.first_unused(generation_number(current) + 1, lambda number: generation_path(self.path, number))

    def remove_other_generations(self) -> Generation:
        """Remove every generation but the current one, and return it. Needs the upkeep lock."""
        generation = self._generation_to_write()
        if others := self._other_generations(generation):
            if marker.read_generation(self.path) != generation_number(generation):
                marker.write(self.path, generation_number(generation), self.durable)
                self._marker_version = marker.version(self.path)
            elif self.durable:  # whoever renamed the marker may have died before syncing it
                disk.sync_folder(self.path)
            for path in others:
                disk.remove_folder(path)
        return generation

    def _lock_file(self, name: str, timeout: float | None) -> FileLock:
        with reported(self.path):
            return FileLock(self._lock_paths[name], timeout)

    def _latest(self) -> tuple[Generation, Records]:
        if (generation := self._generation) is not None and monotonic() <= self._next_check:
            records = generation.unchanged_records()
            if records is not None and not records.state.successor:
                return generation, records
        generation, view = self._read()
        with view:
            return generation, view.records

    def _read(self) -> tuple[Generation, View]:
        if monotonic() > self._next_check:
            self.follow_replacement()
        generation = self._generation or self._reopen(None)
        while True:
            try:
                view = generation.read()
            except StorageError:
                if self._is_in_place(generation):  # or else it was compacted away in the meantime
                    raise
            else:
                if not view.records.state.successor:
                    return generation, view
                view.__exit__()
            generation = self._reopen(generation)

    def _reopen(self, old: Generation | None, trim: bool = False) -> Generation:
        """Start at the marker's generation, and follow its successors."""
        if self.closed:
            raise self._closed_error()
        with reported(self.path):
            while True:
                version, first = marker.version(self.path), marker.read_generation(self.path)
                try:
                    generation = Generation(generation_path(self.path, first), self.writable, self.durable, trim=trim)
                    while successor := generation.latest.state.successor:
                        generation = Generation(
                            generation_path(self.path, successor), self.writable, self.durable, trim=trim
                        )
                    break
                except Exception:
                    # It may have been compacted away in the meantime.
                    if (marker.version(self.path), marker.read_generation(self.path)) == (version, first):
                        raise
            if old is not None and generation.environment.identity != old.environment.identity and not old.successor():
                self._was_replaced = True
            self._adopt(generation, version)
        return generation

    def _adopt(self, generation: Generation, marker_version: tuple[int, ...] | None) -> None:
        identity = disk.identity(self.path)
        self._was_replaced |= self._identity not in (None, identity)
        self._generation, self._marker_version, self._identity = generation, marker_version, identity
        if self.closed:
            self._generation = None
        if self.on_move is not None and (let_go := self.on_move()) is not None:
            let_go()

    def _is_in_place(self, generation: Generation) -> bool:
        with reported(self.path):
            return marker.version(self.path) == self._marker_version and generation.is_in_place()

    def _other_generations(self, generation: Generation) -> list[str]:
        paths = [os.path.join(self.path, name) for name in os.listdir(self.path) if _is_generation(name)]
        return [path for path in paths if path != generation.path]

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

    def _closed_error(self) -> StateError:
        return StateError(f"the store at {self.path} is closed")


def _reopen_in_child() -> None:
    for folder in _folders:
        folder._generation = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_in_child)
