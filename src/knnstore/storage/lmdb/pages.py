"""The layout of a data file (LMDB's 0.9 format, 64-bit), and walks over the whole of one.

page    number u64, pad u16, flags u16, lower u16, upper u16, then one u16 offset for each node
node    size u32, flags u16, key size u16, key, value. A branch keeps its child's number in size and flags.
        A big value is a page number, and its bytes start after that page's header.
"""

import os
import struct
from typing import Any, NamedTuple

import numpy as np

from knnstore.values.ragged import spans

PAGE_HEADER_BYTES = 16
NODE_HEADER_BYTES = 8
BRANCH_PAGE, LEAF_PAGE = 1, 2
BIG_VALUE, NAMED_TABLE = 1, 2
MAGIC = 0xBEEFC0DE

_META = struct.Struct("=16xI20xI44x48sQQ")
# depth, entries, root page
TABLE = struct.Struct("=6xH24xQQ")


class Meta(NamedTuple):
    magic: int
    page_bytes: int
    unnamed_table: bytes
    last_page: int
    commit: int

    @property
    def used_bytes(self) -> int:
        return (self.last_page + 1) * self.page_bytes


def meta_at(file: Any, offset: int) -> Meta:
    return Meta(*_META.unpack(file[offset : offset + _META.size]))


def read_metas(path: str) -> tuple[Meta, Meta] | None:
    """The two meta pages, older first, or None if the file does not begin with them."""
    with open(path, "rb", buffering=0) as file:
        try:
            first = meta_at(file.read(_META.size), 0)
            file.seek(first.page_bytes)
            second = meta_at(file.read(_META.size), 0)
        except struct.error:
            return None
    if first.magic != MAGIC or second.magic != MAGIC or first.page_bytes != second.page_bytes:
        return None
    return (first, second) if first.commit < second.commit else (second, first)


def looks_whole(path: str) -> bool:
    """A quick test. A healthy file can fail it, during a commit or when its last pages are free."""
    metas = read_metas(path)
    if metas is None or metas[1].commit - metas[0].commit != 1:
        return False
    return os.path.getsize(path) >= metas[1].used_bytes


def commit_cell(file: memoryview, page_bytes: int, page: int) -> memoryview:
    return file[page * page_bytes + _META.size - 8 :][:8].cast("Q")


def structure_problems(path: str) -> list[str]:
    from lmdb import verify

    try:
        metas = read_metas(path)
        if metas is None:
            return ["it is empty, cut short or not an LMDB file"]
        if metas[1].commit - metas[0].commit != 1:
            return ["its two latest commits are not consecutive"]
        return verify.verify(path, subdir=False)
    except verify.VerifyError as error:
        return [str(error)]


def locate_values(file: np.ndarray, page_bytes: int, table: bytes) -> tuple[bytes, np.ndarray, np.ndarray] | None:
    """The joined keys of a table, and the offset and length of each value; None unless all lie within `file`.

    `table` is LMDB's description of it. No page of a value is touched.
    """
    try:
        depth, entries, root = TABLE.unpack(table)
        if entries == 0 and depth == 0:
            return b"", np.empty(0, np.int64), np.empty(0, np.int64)
        level = np.array([root], np.int64)
        for _ in range(depth - 1):
            level = _integers(file, _nodes(file, level, page_bytes, BRANCH_PAGE)[0], 6)
        nodes, headers = _nodes(file, level, page_bytes, LEAF_PAGE)
        lengths, flags, key_lengths = headers & 0xFFFFFFFF, headers >> 32 & 0xFFFF, headers >> 48
        offsets, big = nodes + NODE_HEADER_BYTES + key_lengths, flags == BIG_VALUE
        offsets[big] = _integers(file, offsets[big], 8) * page_bytes + PAGE_HEADER_BYTES
        if len(nodes) != entries or flags.max() > NAMED_TABLE:
            return None
        if offsets.min() < 0 or offsets.max() > len(file) or (offsets + lengths).max() > len(file):
            return None
        return file[spans(nodes + NODE_HEADER_BYTES, key_lengths)].tobytes(), offsets, lengths
    except (IndexError, OverflowError, struct.error):
        return None


def _nodes(file: np.ndarray, page_numbers: np.ndarray, page_bytes: int, kind: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each node of these pages starts, and its header."""
    starts = page_numbers * page_bytes
    counts = (_integers(file, starts + 12, 2) - PAGE_HEADER_BYTES) // 2
    if (
        len(starts) > len(file) // page_bytes
        or (_integers(file, starts, 6) != page_numbers).any()
        or (_integers(file, starts + 10, 2) != kind).any()
        or (counts < 1).any()
        or (counts > page_bytes // NODE_HEADER_BYTES).any()
    ):
        raise IndexError
    within = _integers(file, 2 * spans((starts + PAGE_HEADER_BYTES) // 2, counts), 2)
    nodes = np.repeat(starts, counts) + within
    headers = _integers(file, nodes, NODE_HEADER_BYTES)
    if (within + NODE_HEADER_BYTES + (headers >> 48 & 0xFFFF)).max() > page_bytes:
        raise IndexError
    return nodes, headers


def _integers(file: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    """Unaligned integers of `width` bytes. Each is read as the end of 8 bytes, so as not to pass the file's end."""
    words: np.ndarray = np.ndarray(len(file) - 7, "<u8", file, strides=1)
    return (words[offsets + (width - 8)] >> np.uint64(64 - 8 * width)).view(np.int64)
