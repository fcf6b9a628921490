"""One generation of a store: its records, their commits, and the index they name."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from knnstore.errors import DamagedError, StorageError
from knnstore.files import disk
from knnstore.files.array_file import ArrayFile
from knnstore.storage import marker
from knnstore.storage.columns import ColumnCache
from knnstore.storage.index_file import FOLDER_PREFIX, IndexFile, Item, index_path
from knnstore.storage.layout import generation_number
from knnstore.storage.lmdb.environment import Environment
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.lmdb.snapshot import Change, Snapshot
from knnstore.storage.records import deletions
from knnstore.storage.records.labels import Labels
from knnstore.storage.records.records import Records, file_lengths
from knnstore.storage.records.rows import RowFiles
from knnstore.storage.records.state import FORMAT, PLANES_KEY, QUERIES_KEY, SETTINGS_KEY, STATE_KEY, Settings, State
from knnstore.storage.view import CachedView, View

Edit = Callable[[Change, State], State | None]
_NO_INDEX = IndexFile()
# These change whenever something does that `Records` needs besides the state.
_read_apart = attrgetter("settings_commit", "dead", "labels")


class Generation:
    """Writing rows needs the store's writer lock, and changing the index its upkeep lock."""

    def __init__(
        self, path: str, writable: bool, durable: bool, new_settings: Settings | None = None, trim: bool = False
    ) -> None:
        """Open the generation at `path`, or make an empty one if given `new_settings`.

        With the writer lock, `trim` does so before the files are mapped, which is the only time that Windows allows.
        """
        self.path, self.writable, self.durable = path, writable, durable
        create = new_settings is not None
        if create:
            os.mkdir(path)
        # Before the environment, so that a reader who finds that copied out of a container's image finds these so too.
        self.files = RowFiles(
            *(ArrayFile(os.path.join(path, f"{name}.bin"), writable, create) for name in RowFiles._fields)
        )
        self.environment = Environment(path, writable, durable, create=create)
        self.labels, self.columns = Labels(), ColumnCache()
        self._index = IndexFile()
        self.cached_view: CachedView | None = None
        if new_settings is not None:
            self.commit(lambda change, state: put_settings(change, state, new_settings), State())
            if durable:
                disk.sync_folder(path)
        if trim:
            self.environment.await_commit(0)
        with self.environment.snapshot() as snapshot:
            if trim:
                self._trim_to(self._state(snapshot), Settings.unpack(snapshot.require(SETTINGS_KEY)))
            self.latest = self._load(snapshot, None)

    @property
    def number(self) -> int:
        return generation_number(self.path)

    def is_in_place(self) -> bool:
        return not self.environment.is_stale() and all(disk.identity(file.path) == file.identity for file in self.files)

    def successor(self) -> int:
        with suppress(DamagedError), self.environment.snapshot() as snapshot:
            return State.unpack(snapshot.require(STATE_KEY)).successor
        return 0

    def forget_stale_index(self) -> None:
        if self._index.is_stale():
            self._index, self.cached_view = IndexFile(), None

    def await_index_commit(self, timeout: float | None) -> None:
        if (environment := self._index.environment) is not None:
            environment.await_commit(timeout)

    def read(self) -> View:
        while True:
            view = self.view(self._index)
            state = view.records.state
            if state.index == view.index.number or state.successor:
                return view
            view.__exit__()
            self._index = IndexFile.open(self.path, state.index, self.writable, self.durable)

    def view(self, index: IndexFile = _NO_INDEX) -> View:
        """The latest records, with the given index or none."""
        return View(self.environment, self._records_at, self.columns, index)

    def records(self) -> Records:
        if (records := self.unchanged_records()) is not None:
            return records
        with self.view() as view:
            return view.records

    def unchanged_records(self) -> Records | None:
        """Those that were last read, if nothing has been committed since."""
        records = self.latest
        commit = records.state.commit
        return records if self.environment.next_commit_cell(commit)[0] < commit else None

    def commit(self, edit: Edit, first_state: State | None = None, timeout: float | None = None) -> None:
        """Commit what `edit` does to the environment, and the state that it changes or returns."""
        if first_state is None and self.latest.state.format < FORMAT:
            # The marker goes first, so that no earlier release opens what it would misread. Either lock keeps this
            # generation current, so all who write the marker meanwhile write the same.
            folder = os.path.dirname(self.path)
            self.environment.require_in_place()
            marker.write(folder, marker.read(folder)._replace(generation=self.number), self.durable)

        stamped: list[State] = []

        def edit_and_stamp(change: Change) -> None:
            state = (first_state or self._state_before(change)).copy()
            state = edit(change, state) or state
            state.commit, state.format = change.id, FORMAT
            change.put(STATE_KEY, state.pack())
            stamped.append(state)

        self.environment.write(edit_and_stamp, timeout)
        if first_state is None:
            self._note_own_commit(stamped[-1])

    def set_calibration_queries(self, queries: np.ndarray) -> None:
        self.commit(lambda change, state: change.put(QUERIES_KEY, queries.tobytes()))

    @contextmanager
    def new_index(self) -> Iterator["IndexDraft"]:
        """A draft index. It is removed unless it gets published."""
        number = disk.first_unused(self.remove_other_indexes() + 1, partial(index_path, self.path))
        try:
            with reported(self.path):
                draft = IndexDraft(self, IndexFile.create(self.path, number))
            try:
                yield draft
            finally:
                draft.close()
        finally:
            with suppress(StorageError):
                self.remove_other_indexes()

    def extend_index(self, items: list[tuple[str, bytes, bytes]]) -> None:
        """Put (table, key, payload) items into the current index, in one commit."""
        assert all(table in ("head", "log") for table, _, _ in items), "searches read blocks outside any transaction"
        with self.read() as view:
            index = view.index
        index.put(items)

    def other_indexes(self, number: int) -> list[str]:
        paths = [os.path.join(self.path, name) for name in os.listdir(self.path) if name.startswith(FOLDER_PREFIX)]
        return [path for path in paths if path != index_path(self.path, number)]

    def remove_other_indexes(self) -> int:
        """Remove every index but the current one, and return its number."""
        number = self.records().state.index
        if self._index.number != number:  # Windows removes no file that is mapped
            self._index, self.cached_view = IndexFile(), None
        with reported(self.path):
            for path in self.other_indexes(number):
                self.environment.require_in_place()
                disk.remove_folder(path)
        return number

    def trim(self) -> Records:
        """Cut off what an unfinished write left, and return the records. Needs the writer lock."""
        records = self.records()
        if self.unchanged_records() is records:  # or else a commit that is still hidden may count more rows
            self._trim_to(records.state, records.settings)
        return records

    def _trim_to(self, state: State, settings: Settings) -> None:
        with reported(self.path):
            for file, length in zip(self.files, file_lengths(state, settings), strict=True):
                file.trim(length)

    def _records_at(self, snapshot: Snapshot) -> Records:
        latest = self.latest
        if latest.state.commit == snapshot.id:
            return latest
        records = self._load(snapshot, latest)
        if records.state.commit > self.latest.state.commit:
            self.latest = records
        return records

    def _note_own_commit(self, state: State) -> None:
        """Spare the reading back of a commit whose state tells all that has changed, as that of a plain add does."""
        known = self.latest
        if known.state.commit < state.commit and _read_apart(known.state) == _read_apart(state):
            with suppress(OSError):  # raising would tell the caller that the commit had failed
                self.latest = Records(state, known.settings, self.files, known.alive, known.labels)

    def _state_before(self, change: Change) -> State:
        known = self.latest.state
        return known if known.commit == change.id - 1 else State.unpack(change.require(STATE_KEY))

    def _state(self, snapshot: Snapshot) -> State:
        state = State.unpack(snapshot.require(STATE_KEY))
        if state.commit != snapshot.id:
            raise DamagedError(
                f"{self.environment.data_path} is damaged: commit {snapshot.id} holds the state of {state.commit}"
            )
        return state

    def _load(self, snapshot: Snapshot, known: Records | None) -> Records:
        state = self._state(snapshot)
        if known is not None and known.state.settings_commit == state.settings_commit:
            settings = known.settings
        else:
            settings = Settings.unpack(snapshot.require(SETTINGS_KEY))
        if known is not None and known.state.commit <= state.commit:
            alive = deletions.load_alive(snapshot, state, known.alive, known.state.dead)
        else:
            alive = deletions.load_alive(snapshot, state, None, 0)
        return Records(state, settings, self.files, alive, self.labels.load(snapshot, state.labels))


def put_settings(change: Change, state: State, settings: Settings) -> None:
    change.put(SETTINGS_KEY, settings.pack())
    state.settings_commit = change.id


def change_settings(change: Change, state: State, source: Settings, names: Iterable[str]) -> None:
    """Change only some settings: a writer and an index build may each be changing their own."""
    stored = Settings.unpack(change.require(SETTINGS_KEY))
    put_settings(change, state, replace(stored, **{name: getattr(source, name) for name in names}))


class IndexDraft:
    """An index that readers cannot see yet."""

    def __init__(self, generation: Generation, index: IndexFile) -> None:
        self._generation, self._index = generation, index

    def put(self, table: str, items: Iterable[Item]) -> None:
        """Add items whose keys ascend."""
        self._index.fill(table, items)

    def replace(self, table: str, key: bytes, payload: bytes) -> None:
        self._index.put([(table, key, payload)])

    def read(self) -> View:
        return self._generation.view(self._index)

    def publish(self, settings: Settings | None = None, planes: bytes | None = None) -> None:
        """Make this the store's index, along with new index settings, scale or planes if given."""

        def switch(change: Change, state: State) -> None:
            state.index = self._index.number
            if settings is not None:
                names = "hash", "tables", "bits", "seed", "scale", "standardize", "given", "text", "language"
                change_settings(change, state, settings, names)
            if planes is not None:
                change.put(PLANES_KEY, bytes(planes))

        environment = self._index.environment
        assert environment is not None
        if self._generation.durable:
            with reported(environment.path):
                disk.sync(environment.data_path)
                disk.sync_folder(environment.path)
                disk.sync_folder(self._generation.path)
        # Readers open it afresh, with syncing on.
        self.close()
        self._generation.commit(switch)

    def close(self) -> None:
        environment, self._index.environment = self._index.environment, None
        if environment is not None:
            environment.close()
