"""One LMDB transaction, seen as a map whose values are checksummed.

A value is its payload followed by the CRC-32 of key + payload, little-endian.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Self
from zlib import crc32

import lmdb
import numpy as np

from knnstore.errors import DamagedError
from knnstore.files.locks import FileLock
from knnstore.storage.lmdb import gate, pages
from knnstore.storage.lmdb.database import Database

CHECKSUM_BYTES = 4


def _checksum(key: bytes, payload: bytes) -> bytes:
    return crc32(payload, crc32(key)).to_bytes(CHECKSUM_BYTES, "little")


class Snapshot:
    """A read transaction. `table` None is the environment's unnamed database.

    The LMDB object lives in `_transaction` alone and never in a local variable, where a traceback could keep it:
    one that is alive at a fork, even a finished one, lets the child free the parent's reader slot.
    """

    __slots__ = ("__weakref__", "_commit_lock", "_ticket", "_transaction", "environment", "id")

    def __init__(self, environment: Database, write: bool = False, commits: bool = False) -> None:
        self.environment = environment
        self._transaction: Any = None
        self._commit_lock: FileLock | None = None
        self._ticket: Any = gate.enter(self, environment.number)
        try:
            if commits or environment.unregistered:
                self._commit_lock = environment.commit_lock(shared=not commits)
            self._transaction = environment.handle.begin(None, None, write)
            self.id: int = self._transaction.id()
            # LMDB notes the latest commit's number and then reads its meta page. Two commits in between overwrite that.
            while not write and environment.commit_cells[self.id % 2][0] > self.id:
                self._transaction.abort()
                self._transaction = environment.handle.begin(None, None, False)
                overtaken, self.id = self.id, self._transaction.id()
                if self.id == overtaken:  # so it is damage, which the records' own number will show
                    break
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._transaction is not None:
            self._transaction.abort()
            self._transaction = None
        if self._commit_lock is not None:
            self._commit_lock.release()
        gate.tickets.pop(self._ticket, None)
        self._ticket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get(self, key: bytes, table: str | None = None) -> bytes | None:
        value = self._value(key, table)
        return None if value is None else self._payload(key, value, table)

    def _value(self, key: bytes, table: str | None = None) -> bytes | None:
        try:
            return self._transaction.get(key, db=self._walked(table))
        except lmdb.Error as error:
            raise self._damaged(str(error)) from None

    def require(self, key: bytes) -> bytes:
        payload = self.get(key)
        if payload is None:
            raise self._damaged(f"the entry {key!r} is missing")
        return payload

    def items(self, table: str | None = None, prefix: bytes = b"", start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The entries whose keys begin with `prefix`, in order, from `prefix + start` on."""
        previous = b""
        try:
            cursor = self._transaction.cursor(self._walked(table))
            if not (cursor.set_range(prefix + start) if prefix or start else cursor.first()):
                return
            for key, value in cursor:
                if not key.startswith(prefix):
                    return
                if key <= previous:
                    raise self._damaged("its keys are out of order")
                previous = key
                yield key, self._payload(key, value, table)
        except lmdb.Error as error:
            raise self._damaged(str(error)) from None

    def locate(self, table: str) -> tuple[bytes, np.ndarray, np.ndarray]:
        """The joined keys of a named table, and the offset in the file and the length of each value."""
        return self._walk(table, self._value(table.encode()) or b"")

    def _walked(self, table: str | None) -> Any:
        """LMDB's handle of a table. It would follow a damaged size past the file's end, so a first use looks ahead."""
        environment = self.environment
        if table in environment.unwalked and not isinstance(self, Change):
            if table is not None:
                self.locate(table)
            elif described := pages.unnamed_table(environment.pages(), environment.page_bytes, self.id):
                self._walk(None, described)
        return environment.tables[table]

    def _walk(self, table: str | None, described: bytes) -> tuple[bytes, np.ndarray, np.ndarray]:
        located = pages.locate_values(self.environment.pages(), self.environment.page_bytes, described)
        if located is None:
            raise self._damaged("its pages do not form a tree within the file")
        self.environment.unwalked.discard(table)
        return located

    def _payload(self, key: bytes, value: bytes, table: str | None) -> bytes:
        payload = value[:-CHECKSUM_BYTES]
        if _checksum(key, payload) != value[-CHECKSUM_BYTES:]:
            raise self._damaged(f"the {table or 'records'} entry with key {key.hex()} fails its checksum")
        return payload

    def _damaged(self, reason: str) -> DamagedError:
        return DamagedError(f"{self.environment.data_path} is damaged: {reason}")


class Change(Snapshot):
    """A write transaction. It begins and ends within `Environment.write`, and so on one thread."""

    __slots__ = ()

    def put(self, key: bytes, payload: bytes, table: str | None = None) -> None:
        self._transaction.put(key, payload + _checksum(key, payload), db=self.environment.tables[table])

    def append(self, items: Iterable[tuple[bytes, bytes]], table: str | None = None) -> None:
        """Put entries, filling pages completely for as long as each key is the largest so far."""
        database = self.environment.tables[table]
        for key, payload in items:
            value = payload + _checksum(key, payload)
            if not self._transaction.put(key, value, append=True, db=database):
                self._transaction.put(key, value, db=database)

    def commit(self) -> None:
        self._transaction.commit()
