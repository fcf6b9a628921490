"""Codes and buckets as the user sees them, whether a row is in a block, in the log or still in the tail."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.errors import DamagedError, InputError, StateError
from knnstore.index import codec, kinds
from knnstore.index.family import Family, locate, stored_buckets
from knnstore.index.flat import kernel_rows, vector_fields
from knnstore.index.header import read_header
from knnstore.index.hyperplane.model import Hyperplanes
from knnstore.index.hyperplane.signatures import Signatures
from knnstore.index.opened import Opened, read_log
from knnstore.storage import View
from knnstore.values.arguments import checked_integer


class _OneBucket:
    """The hash function of a voronoi store that has learned no centres yet."""

    tables = 1

    def codes(self, rows: Any, listed: np.ndarray) -> np.ndarray:
        return np.zeros((len(listed), 1), np.uint64)


def stored_planes(view: View) -> Hyperplanes:
    records, packed = view.records, view.planes()
    if records.settings.hash != "hyperplane":
        raise StateError('a voronoi store has no planes; rebuild(hash="hyperplane") gives it some')
    if records.settings.dim is None:
        raise StateError("the store has no planes yet, since its dimension is not known")
    if packed is None:
        return Hyperplanes.learn(kernel_rows(records), records.live_rows(), records.settings)
    return Hyperplanes.from_fields(codec.unpack(packed))


class BucketMap:
    def __init__(self, view: View, opened: Opened | None) -> None:
        self._reading, self._records = view, view.records
        self._family: Family | None = opened.own_family if opened else None
        self._indexed = opened.header.indexed if opened else 0
        is_hashed = self._records.settings.hash == "hyperplane"
        self._hash = self._family or (stored_planes(view) if is_hashed else _OneBucket())

    def codes(self, vectors: np.ndarray) -> np.ndarray:
        return self._hash.codes(kernel_rows(self._records).replaced(**vector_fields(vectors)), np.arange(len(vectors)))

    def candidates(self, query: np.ndarray, combine: Any) -> np.ndarray:
        tables = self._hash.tables
        if isinstance(combine, str) and combine not in ("union", "intersection"):
            raise InputError(f'combine must be "union", "intersection" or a number from 1 to {tables}, not {combine!r}')
        named = {"union": 1, "intersection": tables}[combine] if isinstance(combine, str) else combine
        least = checked_integer(named, "combine", most=tables)
        rows, counts = np.unique(self._members(dict(enumerate(self.codes(query)[0].tolist()))), return_counts=True)
        return rows[counts >= least]

    def bucket(self, table: Any, code: Any) -> np.ndarray:
        table = checked_integer(table, "table", 0, self._hash.tables - 1)
        return np.sort(self._members({table: checked_integer(code, "code", 0, 2**64 - 1)}))

    def buckets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sizes: Counter[tuple[int, int]] = Counter()
        if self._family is not None:
            for table, code, block in stored_buckets(self._reading, self._family):
                sizes[table, code] = len(self._live(self._family.block_rows(block)))
        rows, codes = self._outside_blocks()
        for table, column in enumerate(codes[self._records.are_alive(rows)].T):
            sizes.update((table, code) for code in column.tolist())
        listing = np.array(sorted((*key, size) for key, size in sizes.items() if size), np.uint64).reshape(-1, 3)
        return listing[:, 0].astype(np.int64), listing[:, 1], listing[:, 2].astype(np.int64)

    def _members(self, wanted: dict[int, int]) -> np.ndarray:
        """The live rows of one bucket per table, each as often as it occurs."""
        rows, codes = self._outside_blocks()
        members = [rows[codes[:, table] == code] for table, code in wanted.items()]
        if (family := self._family) is not None:
            blocks = (self._reading.index_get(family.name, codec.bucket_key(*bucket)) for bucket in wanted.items())
            members += [family.block_rows(block) for block in blocks if block is not None]
        return self._live(np.concatenate(members))

    def _outside_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        tail = np.arange(self._indexed, self._records.rows)
        parts = [(tail, self._hash.codes(kernel_rows(self._records), tail))]
        if self._family is not None:
            parts.append(self._family.logged_codes(read_log(self._reading, self._family)))
        rows, codes = zip(*parts, strict=True)
        return np.concatenate(rows), np.concatenate(codes)

    def _live(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(np.int64)
        return rows[self._records.are_alive(rows)]


def index_problems(view: View) -> list[str]:
    """Every checksum is tested, and every live row must stand once in each table."""
    try:
        header = read_header(view)
        if header is None:
            return []
        for upkeep in kinds.upkeeps(header.parts, header.text).values():
            upkeep.check(view, header.indexed)
        if not any(map(kinds.is_dense_part, header.parts)):
            return []
        opened = Opened(view, header)
        view.index_get(Signatures.name, codec.bucket_key(0, 0))
        families = [part for part in opened.parts.values() if not isinstance(part, Signatures)]
        return [problem for family in families for problem in _check(view, family, header.indexed)]
    except DamagedError as error:
        return [] if getattr(error, "state", None) == "outdated" else [f"{error}; rebuild() mends the index"]


def _check(view: View, family: Family, indexed: int) -> Iterator[str]:
    located, live = locate(view, family.name), view.records.live_mask()[:indexed]
    logged = family.logged_codes(read_log(view, family))[0]
    for table in range(family.tables):
        members, is_whole = [logged], True
        for code in located.codes[located.tables == table].tolist():
            try:
                block = view.index_get(family.name, codec.bucket_key(table, code))
            except DamagedError:
                block = None
            if block is None:
                is_whole = False
                yield f"{family.name} bucket {code} of table {table} is damaged; rebuild() mends it"
            else:
                members.append(family.block_rows(block))
        counts = np.bincount(np.concatenate(members, dtype=np.int64), minlength=indexed)
        if is_whole and (len(counts) != len(live) or (counts[live] != 1).any()):
            yield f"{family.name} table {table} does not hold each point once; rebuild() mends it"
