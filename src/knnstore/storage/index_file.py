"""An index as storage sees it: a numbered folder with a checksummed key-value file."""

import os
from collections.abc import Iterable, Iterator
from operator import methodcaller

import numpy as np

from knnstore.errors import DamagedError, ShortageError, StorageError
from knnstore.files import disk
from knnstore.storage.lmdb.environment import Environment
from knnstore.storage.lmdb.failures import reported
from knnstore.storage.lmdb.snapshot import CHECKSUM_BYTES, Change, Snapshot

TABLES = ("head", "log", "voronoi", "boxes", "hyperplane", "signatures", "postings", "keys", "tiles")
FOLDER_PREFIX = "index-"
COMMIT_BYTES = 32 << 20

Item = tuple[bytes, bytes]


def index_path(generation_path: str, number: int) -> str:
    return os.path.join(generation_path, f"{FOLDER_PREFIX}{number:06d}")


class Stamp:
    """Stands for one commit of one index, and keeps the addresses located under it valid for as long as it lives."""

    def __init__(self, commit: int) -> None:
        self.commit = commit
        self.maps: list[np.ndarray] = []


class IndexFile:
    """Number 0 is no index. One that cannot be opened has a `problem` and no `environment`."""

    def __init__(self, number: int = 0, environment: Environment | None = None, problem: str | None = None) -> None:
        self.number, self.environment, self.problem = number, environment, problem
        self.stamp = Stamp(-1)
        self._unusable: tuple[str, tuple[int, ...] | None] | None = None

    @classmethod
    def open(cls, generation_path: str, number: int, writable: bool, durable: bool) -> "IndexFile":
        if not number:
            return cls()
        path = index_path(generation_path, number)
        data_path = os.path.join(path, "data.mdb")
        version = None
        try:
            with reported(path):
                version = disk.version(data_path)
                return cls(number, Environment(path, writable, durable, TABLES, only_grows=True))
        except ShortageError:
            raise
        except StorageError as error:
            index = cls(number, problem=str(error))
            index._unusable = data_path, version
            return index

    @classmethod
    def create(cls, generation_path: str, number: int) -> "IndexFile":
        """A new, empty index that no one else reads yet. Its commits are not synced."""
        path = index_path(generation_path, number)
        os.mkdir(path)
        return cls(number, Environment(path, True, False, TABLES, create=True))

    def is_stale(self) -> bool:
        """Whether opening it again would find another file, or one that may now be usable."""
        try:
            if self._unusable is not None:
                return disk.version(self._unusable[0]) != self._unusable[1]
            return (
                self.environment is not None
                and self.environment.is_stale()
                and os.path.exists(self.environment.data_path)
            )
        except PermissionError:
            return False

    def fill(self, table: str, items: Iterable[Item]) -> None:
        assert self.environment is not None
        for batch in _batches(items):
            self.environment.write(methodcaller("append", batch, table))

    def put(self, items: list[tuple[str, bytes, bytes]]) -> None:
        def put_all(change: Change) -> None:
            for table, key, payload in items:
                change.put(key, bytes(payload), table)

        if self.environment is None:
            raise DamagedError(self.problem or "the store has no index")
        self.environment.write(put_all)

    def locate(
        self, snapshot: Snapshot, stamp: Stamp, table: str, scattered: bool
    ) -> tuple[bytes, np.ndarray, np.ndarray]:
        keys, offsets, lengths = snapshot.locate(table)
        assert self.environment is not None
        file = self.environment.pages(scattered)
        if (lengths < CHECKSUM_BYTES).any():
            raise DamagedError("the index is damaged: a value is shorter than its checksum")
        stamp.maps.append(file)
        return keys, offsets + file.ctypes.data, lengths - CHECKSUM_BYTES


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch, size = [], 0
    for key, payload in items:
        batch.append((key, bytes(payload)))
        size += len(batch[-1][1]) + 200  # the Python objects weigh more than a small value
        if size >= COMMIT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
