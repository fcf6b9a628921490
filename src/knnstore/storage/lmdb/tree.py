"""One commit of a data file, read from its map. Every offset is checked, so damage raises and cannot crash."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.files.maps import read_only
from knnstore.storage.lmdb import pages
from knnstore.storage.lmdb.pages import BIG_VALUE, BRANCH_PAGE, LEAF_PAGE, NODE_HEADER_BYTES, PAGE_HEADER_BYTES

MOST_DEPTH = 32
REMEMBERED_KEYS = 256

_PAGE = struct.Struct("=Q2xHH")  # number, flags, lower
_NODE = struct.Struct("=IHH")  # size, flags, key size
_PAGE_NUMBER = struct.Struct("=Q")


class Tree:
    """`table` None is the unnamed database. `next_commit[0]` is below `commit` until a later one is written."""

    def __init__(self, path: str, file: Any, meta: pages.Meta, next_commit: memoryview) -> None:
        self.commit, self.next_commit = meta.commit, next_commit
        self._path, self._file, self._page_bytes, self._unnamed = path, file, meta.page_bytes, meta.unnamed_table
        self._places: dict[tuple[str | None, bytes], slice | None] = {}

    def value(self, key: bytes, table: str | None) -> bytes | None:
        try:
            place = self._places[table, key]
        except KeyError:
            found, place = next(self._from(key, table), (None, None))
            if len(self._places) >= REMEMBERED_KEYS:
                self._places.clear()
            place = self._places[table, key] = place if found == key else None
        return None if place is None else self._file[place]

    def entries(self, start: bytes, prefix: bytes, table: str | None) -> Iterator[tuple[bytes, bytes]]:
        for key, place in self._from(start, table):
            if not key.startswith(prefix):
                return
            yield key, self._file[place]

    def locate(self, table: str | None) -> tuple[bytes, np.ndarray, np.ndarray]:
        file = np.frombuffer(read_only(self._file), np.uint8)
        located = pages.locate_values(file, self._page_bytes, self._description(table))
        if located is None:
            raise self._broken()
        return located

    def has_table(self, table: str) -> bool:
        return self.value(table.encode(), None) is not None

    def _description(self, table: str | None) -> bytes:
        described = self._unnamed if table is None else self.value(table.encode(), None)
        if described is None or len(described) != pages.TABLE.size:
            raise DamagedError(f"{self._path} is damaged: it has no table {table!r}")
        return described

    def _from(self, start: bytes, table: str | None) -> Iterator[tuple[bytes, slice]]:
        depth, _, root = pages.TABLE.unpack(self._description(table))
        return self._below(root, depth, start) if depth else iter(())

    def _below(self, number: int, depth: int, start: bytes) -> Iterator[tuple[bytes, slice]]:
        """The keys under a page from `start` on, each with the place of its value."""

        def key_at(node: int) -> bytes:
            return page[node + NODE_HEADER_BYTES : node + NODE_HEADER_BYTES + words[node // 2 + 3]]

        page_start = number * self._page_bytes
        page = self._file[page_start : page_start + self._page_bytes]
        try:
            own_number, kind, lower = _PAGE.unpack_from(page)
            words = memoryview(page).cast("H")
            nodes = words[PAGE_HEADER_BYTES // 2 : lower // 2]
            if (own_number, kind) != (number, BRANCH_PAGE if depth > 1 else LEAF_PAGE):
                raise self._broken()
            if not nodes or depth > MOST_DEPTH:
                raise self._broken()
            if depth > 1:  # a branch's first key is left out
                for node in nodes[bisect_right(nodes, start, 1, key=key_at) - 1 :]:
                    low, high, _ = _NODE.unpack_from(page, node)
                    yield from self._below(low | high << 32, depth - 1, start)
                    start = b""
                return
            for node in nodes[bisect_left(nodes, start, key=key_at) if start else 0 :]:
                size, flags, key_size = _NODE.unpack_from(page, node)
                key_end = node + NODE_HEADER_BYTES + key_size
                offset = page_start + key_end
                if flags == BIG_VALUE:
                    offset = _PAGE_NUMBER.unpack_from(page, key_end)[0] * self._page_bytes + PAGE_HEADER_BYTES
                if offset + size > len(self._file):
                    raise self._broken()
                yield page[key_end - key_size : key_end], slice(offset, offset + size)
        except (struct.error, IndexError, TypeError):
            raise self._broken() from None

    def _broken(self) -> DamagedError:
        return DamagedError(f"{self._path} is damaged: its pages do not form a tree within the file")
