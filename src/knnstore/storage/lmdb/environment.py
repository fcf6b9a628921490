"""One LMDB data file, checked and opened. It holds one descriptor, and any number may be open on the same file."""

import os
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.files import disk, forks
from knnstore.files.locks import wait_until
from knnstore.files.maps import map_file, read_only
from knnstore.storage.lmdb import engine, pages, pins
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.lmdb.snapshot import Change, PinnedSnapshot, Snapshot
from knnstore.storage.lmdb.tree import Tree

_environments: "weakref.WeakSet[Environment]" = weakref.WeakSet()


class Environment:
    """One that `only_grows` never reuses a page, so its readers need no pin. All who open a file must agree on that."""

    def __init__(
        self,
        path: str,
        writable: bool,
        durable: bool,
        tables: tuple[str, ...] = (),
        create: bool = False,
        only_grows: bool = False,
    ) -> None:
        self.path, self.durable, self._only_grows = path, durable, only_grows
        self.data_path = os.path.join(path, "data.mdb")
        self._maps: dict[bool, Any] = {False: b"", True: b""}
        self._tree: Tree | None = None
        self._unwalked = () if create else tables
        with forks.HeldOff():
            if create:
                engine.create(path)
            self.file = disk.Descriptor(self.data_path, writable)
            _environments.add(self)
        self.identity = self.file.identity
        self._let_go = weakref.finalize(self, engine.let_go, self.identity)
        self._page_bytes = self._checked_page_bytes(create)
        metas = read_only(self._mapped(2 * self._page_bytes, scattered=True))
        # Live views of the number in each meta page. Commit n is written to page n % 2.
        self._commit_cells = [pages.commit_cell(metas, self._page_bytes, page) for page in (0, 1)]
        if create and tables:
            self.write(lambda change: change.make_tables(tables))
        elif not create:
            with self.snapshot() as snapshot:
                snapshot.locate(None)

    def snapshot(self) -> Snapshot:
        """The latest commit that is complete."""
        if (tree := self._tree) is not None and tree.next_commit[0] < tree.commit:
            if self._only_grows:
                return Snapshot(self, tree)
            pinned = PinnedSnapshot(self, tree.commit)
            if pinned.id > tree.next_commit[0]:
                return pinned.reading(tree)
            pinned.close()
        with reported(self.path):
            while True:
                newer = int(self._commit_cells[1][0] > self._commit_cells[0][0])
                if found := self._snapshot_at(newer) or self._snapshot_at(1 - newer):
                    return found
                time.sleep(0)

    def write(self, edit: Callable[[Change], None], timeout: float | None = None) -> None:
        """Commit what `edit` does. It runs again from the start if the map had to grow."""

        def edit_and_commit(tree: engine.NewTree) -> None:
            change = Change(self, tree)
            edit(change)
            change.commit()

        with reported(self.path), forks.HeldOff():
            self._walk_tables()
            claims = pins.Claims(self.data_path, True, timeout)
            # Ctrl-C can skip the end of one `with`, and a commit left hidden would be tidied away as a failed one.
            with closing(claims.file), claims:
                disk.require_in_place(self.data_path, self.identity, claims.file.identity)
                claims.stop_other_commits()
                latest = max(cell[0] for cell in self._commit_cells)
                claims.hide(latest + 1)
                # Unasked, LMDB keeps the pages of the two latest commits.
                oldest_read = 0 if self._only_grows else claims.oldest_pinned(before=latest - 1)
                engine.write(claims.file, self.durable, oldest_read, edit_and_commit)

    def await_commit(self, timeout: float | None) -> None:
        """Wait until the last commit in the file is one that `snapshot` sees."""
        last, tree = max(cell[0] for cell in self._commit_cells), self._tree
        if tree is None or tree.commit < last:
            wait_until(lambda: not pins.is_being_written(self.file.number, last), self.data_path, timeout)

    def require_in_place(self) -> None:
        disk.require_in_place(self.data_path, self.identity)

    def close(self) -> None:
        """Close at once. Only for an environment that no other thread has."""
        self._let_go()
        self._tree, self._commit_cells, self._maps = None, [], {}
        self.file.close()

    def pages(self, scattered: bool) -> np.ndarray:
        """The bytes of the file, on a map that reads ahead unless it is `scattered`."""
        with reported(self.path):
            return np.frombuffer(read_only(self._mapped(len(self._maps[True]), scattered)), np.uint8)

    def next_commit_cell(self, commit: int) -> memoryview:
        """A live view of one number, which stays below `commit` until the next commit is written."""
        return self._commit_cells[(commit + 1) % 2]

    def is_in_place(self) -> bool:
        return disk.identity(self.data_path) == self.identity

    def is_stale(self) -> bool:
        """Whether the file was replaced, or a writer in a container has copied it out of the image that is mapped."""
        if not self.is_in_place():
            return True
        if sys.platform == "win32":
            return False
        metas = memoryview(os.pread(self.file.number, 2 * self._page_bytes, 0).ljust(2 * self._page_bytes))
        written = (pages.commit_cell(metas, self._page_bytes, page)[0] for page in (0, 1))
        return any(commit > cell[0] for commit, cell in zip(written, self._commit_cells, strict=True))

    def structure_problems(self) -> list[str]:
        """Walk the whole file without mapping it."""
        with forks.HeldOff(), pins.Claims(self.data_path, writing=False) as claims:
            claims.pin_every_commit()
            if not pages.structure_problems(self.data_path):
                return []
            claims.stop_other_commits()  # one that came as the walk began looks like damage
            return pages.structure_problems(self.data_path)

    def _snapshot_at(self, page: int) -> Snapshot | None:
        """The commit in a meta page, if it is the latest complete one once it is pinned."""
        own, other = self._commit_cells[page], self._commit_cells[1 - page]
        pinned = PinnedSnapshot(self, commit := own[0])
        try:
            meta = pages.meta_at(self._maps[True], page * self._page_bytes)._replace(page_bytes=self._page_bytes)
            is_latest = other[0] <= commit or pins.is_being_written(self.file.number, commit + 1)
            if not (is_latest and pinned.id == meta.commit == own[0]):
                pinned.close()
                return None
            tree = self._tree
            if tree is None or tree.commit != commit:
                tree = self._tree = Tree(self.data_path, self._mapped(meta.used_bytes, scattered=True), meta, other)
        except BaseException:
            pinned.close()  # or else it would last as long as the traceback
            raise
        if not self._only_grows:
            return pinned.reading(tree)
        pinned.close()
        return Snapshot(self, tree)

    def _mapped(self, length: int, scattered: bool) -> Any:
        """A map of at least `length` bytes, or of the whole file: its last pages may be free, and never written."""
        mapped = self._maps[scattered]
        while len(mapped) < length and len(mapped) < (size := self.file.size):
            with suppress(ValueError):  # on Windows, a writer gave back its room just now
                mapped = map_file(self.file, size, scattered)
            if len(mapped) > len(self._maps[scattered]):  # another thread may have mapped more
                self._maps[scattered] = mapped
        return mapped

    def _checked_page_bytes(self, is_new: bool) -> int:
        # LMDB would take an empty file for a new database, and die of SIGBUS on a short one.
        if not (is_new or pages.looks_whole(self.data_path)) and (problems := self.structure_problems()):
            raise DamagedError(f"{self.data_path} is damaged: {problems[0]}")
        metas = pages.read_metas(self.data_path)
        self.require_in_place()
        if metas is None:
            raise DamagedError(f"{self.data_path} is damaged: it changed while it was being opened")
        return metas[0].page_bytes

    def _walk_tables(self) -> None:
        """LMDB would follow a damaged size past the file's end, so look ahead before it first writes."""
        if self._unwalked:
            with self.snapshot() as snapshot:
                for table in filter(snapshot.has_table, self._unwalked):
                    snapshot.locate(table)
            self._unwalked = ()


def _close_inherited() -> None:
    # A child that kept the descriptors would hold its parent's pins on after that was killed.
    for environment in _environments:
        environment.file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
