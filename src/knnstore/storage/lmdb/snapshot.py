"""One commit, or one in the making, seen as a map whose values are checksummed.

A value is its payload followed by the CRC-32 of key + payload, little-endian.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, Self
from zlib import crc32

import numpy as np

from knnstore.errors import DamagedError
from knnstore.files import disk, forks
from knnstore.files.byte_locks import try_lock, unlock
from knnstore.files.releases import quiet_at_exit
from knnstore.storage.lmdb import pins
from knnstore.storage.lmdb.tree import Tree

CHECKSUM_BYTES = 4


class DataFile(Protocol):
    path: str
    data_path: str
    file: disk.Descriptor


def _checksum(key: bytes, payload: bytes) -> bytes:
    return crc32(payload, crc32(key)).to_bytes(CHECKSUM_BYTES, "little")


class Snapshot:
    """`table` None is the environment's unnamed database."""

    __slots__ = ("_tree", "environment", "id")

    def __init__(self, environment: DataFile, tree: Any) -> None:
        self.environment, self._tree = environment, tree
        self.id: int = tree.commit

    def close(self) -> None:
        self._tree = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get(self, key: bytes, table: str | None = None) -> bytes | None:
        value = self._tree.value(key, table)
        return None if value is None else self._payload(key, value, table)

    def require(self, key: bytes) -> bytes:
        payload = self.get(key)
        if payload is None:
            raise self._damaged(f"the entry {key!r} is missing")
        return payload

    def items(self, table: str | None = None, prefix: bytes = b"", start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The entries whose keys begin with `prefix`, in order, from `prefix + start` on."""
        previous = b""
        for key, value in self._tree.entries(prefix + start, prefix, table):
            assert self._tree is not None, "the snapshot has ended"
            if key <= previous:
                raise self._damaged("its keys are out of order")
            previous = key
            yield key, self._payload(key, value, table)

    def has_table(self, table: str) -> bool:
        return self._tree.has_table(table)

    def locate(self, table: str | None) -> tuple[bytes, np.ndarray, np.ndarray]:
        """The joined keys of a table, and the offset in the file and the length of each value."""
        return self._tree.locate(table)

    def _payload(self, key: bytes, value: bytes, table: str | None) -> bytes:
        payload = value[:-CHECKSUM_BYTES]
        if _checksum(key, payload) != value[-CHECKSUM_BYTES:]:
            raise self._damaged(f"the {table or 'records'} entry with key {key.hex()} fails its checksum")
        return payload

    def _damaged(self, reason: str) -> DamagedError:
        return DamagedError(f"{self.environment.data_path} is damaged: {reason}")


class PinnedSnapshot(Snapshot):
    """Until it is closed or dropped, no writer reuses the pages of its commit, and no other thread forks."""

    __slots__ = ("_byte",)

    def __init__(self, environment: DataFile, commit: int) -> None:
        """The pin counts only if the commit is still the latest afterwards. If it is refused, `id` is -1."""
        self._byte = 0
        self.environment = environment
        forks.hold_off(self)
        try:
            seat = pins.free_seats.pop()
        except IndexError:
            seat = next(pins.new_seats)
        self._byte = pins.first_byte(commit) + seat
        self.id = commit if try_lock(environment.file.number, self._byte, 1, True) else -1

    def reading(self, tree: Tree) -> Self:
        self._tree = tree
        return self

    @quiet_at_exit
    def close(self) -> None:
        self._tree = None
        if byte := self._byte:
            if (descriptor := self.environment.file.number) >= 0:  # in a forked child, the pin is the parent's
                unlock(descriptor, byte, 1)
            self._byte = 0
            pins.free_seats.append(byte % pins.BYTES_PER_COMMIT)
        forks.busy.pop(id(self), None)

    __del__ = close


class Change(Snapshot):
    """A write transaction. It begins and ends within `Environment.write`, and so on one thread."""

    __slots__ = ()

    def put(self, key: bytes, payload: bytes, table: str | None = None) -> None:
        self._tree.transaction.put(key, payload + _checksum(key, payload), db=self._tree.table(table))

    def append(self, items: Iterable[tuple[bytes, bytes]], table: str | None = None) -> None:
        """Put entries, filling pages completely for as long as each key is the largest so far."""
        transaction, database = self._tree.transaction, self._tree.table(table)
        for key, payload in items:
            value = payload + _checksum(key, payload)
            if not transaction.put(key, value, append=True, db=database):
                transaction.put(key, value, db=database)

    def make_tables(self, tables: Iterable[str]) -> None:
        for table in tables:
            self._tree.table(table, create=True)

    def commit(self) -> None:
        self._tree.transaction.commit()
