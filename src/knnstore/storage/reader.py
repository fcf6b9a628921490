"""The reader of a store's folder: it finds the current generation, and follows compactions and replacements."""

import os
import weakref
from time import monotonic
from typing import NamedTuple

from knnstore.errors import StateError, StorageError
from knnstore.files import disk
from knnstore.storage import marker
from knnstore.storage.generation import Generation
from knnstore.storage.layout import generation_path
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.records.records import Records
from knnstore.storage.view import CachedView, View

CHECK_SECONDS = 0.5  # between looks at whether the folder was swapped or restored

_readers: "weakref.WeakSet[Reader]" = weakref.WeakSet()


class _Place(NamedTuple):
    """Where a generation was found. A forked child has only this left of its parent's."""

    folder: disk.Identity | None
    tag: bytes
    number: int
    data_file: disk.Identity

    def can_lead_to(self, later: "_Place") -> bool:
        is_same_store = (self.folder, self.tag) == (later.folder, later.tag)
        return is_same_store and (later.data_file == self.data_file or later.number > self.number)


class Reader:
    """`writable` and `durable` say how to open the files."""

    def __init__(self, path: str, writable: bool, durable: bool) -> None:
        self.path, self.writable, self.durable = path, writable, durable
        self.closed = False
        self.on_move: weakref.WeakMethod | None = None  # lets go of what its owner keeps of the old generation
        self._generation: Generation | None = None
        self._marker_version: tuple[int, ...] | None = None
        self._place: _Place | None = None
        self._was_replaced, self._next_check = False, 0.0
        _readers.add(self)

    def close(self) -> None:
        """Calls under way finish on the files they hold, which close after the last of them."""
        self.closed = True
        self._generation = None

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
        before = self._place  # now, since another thread may move further than this one will
        with reported(self.path):
            while True:
                version, start = marker.version(self.path), marker.read(self.path)
                try:
                    generation = self._last_from(start.generation, trim)
                    break
                except Exception:
                    # It may have been compacted away in the meantime.
                    if (marker.version(self.path), marker.read(self.path)) == (version, start):
                        raise
            place = _Place(disk.identity(self.path), start.tag, generation.number, generation.environment.identity)
            if before is not None and not before.can_lead_to(place):
                self._was_replaced = True
            # A copy of this store that was compacted elsewhere has the same tag, and a later number.
            if old is not None and old.environment.identity != place.data_file and not old.successor():
                self._was_replaced = True
        self._generation, self._marker_version, self._place = generation, version, place
        if self.closed:
            self._generation = None
        if self.on_move is not None and (let_go := self.on_move()) is not None:
            let_go()
        return generation

    def _last_from(self, number: int, trim: bool) -> Generation:
        while True:
            generation = Generation(generation_path(self.path, number), self.writable, self.durable, trim=trim)
            if not (number := generation.latest.state.successor):
                return generation

    def _is_in_place(self, generation: Generation) -> bool:
        with reported(self.path):
            return marker.version(self.path) == self._marker_version and generation.is_in_place()

    def _closed_error(self) -> StateError:
        return StateError(f"the store at {self.path} is closed")


def _reopen_in_child() -> None:
    for reader in _readers:
        reader._generation = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_in_child)
