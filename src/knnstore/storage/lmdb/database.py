"""An LMDB data file, checked and opened."""

import itertools
import os
import sys
import threading
import time
from contextlib import nullcontext, suppress
from typing import Any

import lmdb
import numpy as np

from knnstore.errors import DamagedError
from knnstore.files.array_file import ArrayFile
from knnstore.files.locks import FileLock
from knnstore.storage.lmdb import gate, pages

# Address space only, except on Windows, where the file is as long as its map.
MAP_BYTES = 1 << 24 if sys.platform == "win32" else 1 << 36
SMALLEST_MAP_BYTES = 1 << 24
READER_SLOTS = 1024
LOCK_FILE_BYTES = 64 * (READER_SLOTS + 2)
OPEN_ATTEMPTS = 20

_numbers = itertools.count(1)


def file_identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


class _Tables(dict[str | None, Any]):
    def __missing__(self, table: str) -> Any:
        raise DamagedError(f"the index has no table {table!r}")


class Database:
    def __init__(self, path: str, durable: bool, tables: tuple[str, ...], create: bool) -> None:
        self.path = path
        self.data_path = os.path.join(path, "data.mdb")
        self.number = next(_numbers)
        self._remapping = threading.Lock()
        lock_path = os.path.join(path, "lock.mdb")
        # Without write permission a reader cannot register in LMDB's lock file. It holds commits off instead.
        self.unregistered = any(
            os.path.exists(part) and not os.access(part, os.W_OK) for part in (path, self.data_path, lock_path)
        )
        if not create:
            self._check_file()
        if not self.unregistered:
            _reserve(lock_path)
        self.handle: Any = self._open(durable, len(tables), create)
        try:
            self.identity = file_identity(self.data_path)
            # Kept open, so that the file can still be mapped after a newer one has replaced it.
            self._file = ArrayFile(self.data_path, writable=False)
            self.page_bytes: int = self.handle.stat()["psize"]
            metas = np.frombuffer(self._file.mapped(2 * self.page_bytes, scattered=True), np.uint8)
            # Live views of the number in each meta page. Commit n is written to page n % 2.
            self.commit_cells = [pages.commit_cell(metas, self.page_bytes, page) for page in (0, 1)]
            self.unwalked: set[str | None] = set() if create else {None, *tables}
            self.tables: dict[str | None, Any] = _Tables({None: self.handle.open_db()})
            for table in tables:
                with suppress(lmdb.NotFoundError):  # the file is older than the table
                    self.tables[table] = self.handle.open_db(table.encode(), create=create)
            if not self.unregistered:
                self.handle.reader_check()
        except BaseException:
            self.handle.close()
            raise

    def sync(self) -> None:
        self.handle.sync(True)

    def commit_lock(self, shared: bool) -> FileLock | None:
        """Every commit holds this alone, so that sharing it keeps the file still."""
        if sys.platform == "win32":  # its locks would bar LMDB's own writes
            return None
        try:
            return FileLock(self.data_path, None, shared=shared, create=False)
        except FileNotFoundError:  # replaced and removed, so it will never change again
            return None

    def pages(self, scattered: bool = True) -> np.ndarray:
        """The bytes of the file, on a map of our own that LMDB never moves."""
        return np.frombuffer(self._file.mapped(self._file.checked_size(0), scattered), np.uint8)

    def next_commit_cell(self, commit: int) -> memoryview:
        """A live view of one number, which stays below `commit` until the next commit is written."""
        return self.commit_cells[(commit + 1) % 2]

    def is_in_place(self) -> bool:
        try:
            return file_identity(self.data_path) == self.identity
        except FileNotFoundError:
            return False

    def structure_problems(self) -> list[str]:
        """Walk the whole file without mapping it."""
        with self.commit_lock(shared=True) or nullcontext():
            return pages.structure_problems(self.data_path)

    def _check_file(self) -> None:
        # LMDB would take an empty file for a new database, and die of SIGBUS on a short one.
        if not pages.looks_whole(self.data_path) and (problems := self.structure_problems()):
            raise DamagedError(f"{self.data_path} is damaged: {problems[0]}")

    def _open(self, durable: bool, table_count: int, create: bool) -> Any:
        map_bytes, attempts = MAP_BYTES, 0
        while True:
            try:
                return lmdb.open(
                    self.path,
                    map_size=map_bytes,
                    lib_version=0,
                    writemap=False,
                    sync=durable,
                    create=False,
                    readonly=self.unregistered,
                    lock=not self.unregistered,
                    readahead=False,
                    mode=0o777,
                    max_readers=READER_SLOTS,
                    max_dbs=table_count,
                    max_spare_txns=0,
                )
            except lmdb.MemoryError:
                if map_bytes <= SMALLEST_MAP_BYTES:
                    raise
                # Address space is scarce, so leave most of it to the arrays.
                map_bytes = max(map_bytes // 64, SMALLEST_MAP_BYTES)
            except lmdb.Error:
                # Another thread may still be closing it, or another process died while it set up the lock file.
                # py-lmdb knows environments by inode, so a new one can clash with a removed one that is closing.
                attempts += 1
                if attempts == OPEN_ATTEMPTS or not (create or os.path.exists(self.data_path)):
                    raise
                time.sleep(gate.POLL_SECONDS * attempts)


def _reserve(lock_path: str) -> None:
    """Give the lock file real blocks: LMDB maps it, and touching a hole on a full disk raises SIGBUS."""
    if not hasattr(os, "posix_fallocate"):
        return
    if os.path.exists(lock_path) and os.stat(lock_path).st_blocks * 512 >= LOCK_FILE_BYTES:
        return
    descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        os.posix_fallocate(descriptor, 0, LOCK_FILE_BYTES)
    finally:
        os.close(descriptor)
