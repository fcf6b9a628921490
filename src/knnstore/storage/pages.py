"""What py-lmdb cannot tell, read from the file itself (LMDB's 0.9 format, 64-bit).

page    number u64, pad u16, flags u16, lower u16, upper u16, then one u16 offset for each node
node    size u32, flags u16, key size u16, key, value. A branch keeps its child's number in size and flags.
        A big value is a page number, and its bytes start after that page's header.
"""

import os
import struct
from typing import NamedTuple

import numpy as np

from knnstore.errors import DamagedError

PAGE_HEADER_BYTES = 16
NODE_HEADER_BYTES = 8
BRANCH_PAGE, LEAF_PAGE = 1, 2
BIG_VALUE = 1
MAGIC = 0xBEEFC0DE

# magic, page size, last page, commit number
_META = struct.Struct("=16xI20xI92xQQ")
# depth, entries, root page
_TABLE = struct.Struct("=6xH24xQQ")


class Meta(NamedTuple):
    magic: int
    page_bytes: int
    last_page: int
    commit: int


def read_metas(path: str) -> tuple[Meta, Meta] | None:
    """The two meta pages, older first, or None if the file does not begin with them."""
    with open(path, "rb", buffering=0) as file:
        try:
            first = Meta(*_META.unpack(file.read(_META.size)))
            file.seek(first.page_bytes)
            second = Meta(*_META.unpack(file.read(_META.size)))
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
    return os.path.getsize(path) >= (metas[1].last_page + 1) * metas[1].page_bytes


def structure_problems(path: str) -> list[str]:
    from lmdb import verify

    try:
        metas = read_metas(path)
        if metas is None:
            return ["it is empty, cut short or not an LMDB file"]
        if metas[1].commit - metas[0].commit != 1:
            return ["its two latest commits are not consecutive"]
        return verify.verify(path, subdir=False)
    except (verify.VerifyError, OSError) as error:
        return [str(error)]


def locate_values(file: np.ndarray, page_bytes: int, table: bytes) -> tuple[bytes, np.ndarray, np.ndarray]:
    """The joined keys of a table, and the offset and length of each value, all checked to lie within `file`.

    `table` is the table's entry in the unnamed database. py-lmdb would fault in every page of every value.
    """
    try:
        depth, entries, root = _TABLE.unpack(table)
        if entries == 0:
            return b"", np.empty(0, np.int64), np.empty(0, np.int64)
        level = np.array([root], np.int64)
        for _ in range(depth - 1):
            level = _integers(file, _nodes(file, level, page_bytes, BRANCH_PAGE), 6)
        nodes = _nodes(file, level, page_bytes, LEAF_PAGE)
        lengths, key_lengths = _integers(file, nodes, 4), _integers(file, nodes + 6, 2)
        offsets = nodes + NODE_HEADER_BYTES + key_lengths
        big = _integers(file, nodes + 4, 2) == BIG_VALUE
        offsets[big] = _integers(file, offsets[big], 6) * page_bytes + PAGE_HEADER_BYTES
        if len(nodes) != entries or key_lengths.max() > 511 or (offsets + lengths).max() > len(file):
            raise IndexError
        return file[spans(nodes + NODE_HEADER_BYTES, key_lengths)].tobytes(), offsets, lengths
    except (IndexError, OverflowError, struct.error):
        raise DamagedError("the index is damaged: its pages do not form a tree within the file") from None


def spans(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """`counts[i]` positions from each `starts[i]`, joined."""
    before = np.cumsum(counts) - counts
    return np.repeat(starts - step * before, counts) + step * np.arange(counts.sum())


def _nodes(file: np.ndarray, page_numbers: np.ndarray, page_bytes: int, kind: int) -> np.ndarray:
    starts = page_numbers * page_bytes
    counts = (_integers(file, starts + 12, 2) - PAGE_HEADER_BYTES) // 2
    if (
        len(starts) > len(file) // page_bytes
        or (_integers(file, starts, 6) != page_numbers).any()
        or (_integers(file, starts + 10, 2) != kind).any()
        or (counts < 1).any()
    ):
        raise IndexError
    return np.repeat(starts, counts) + _integers(file, spans(starts + PAGE_HEADER_BYTES, counts, 2), 2)


def _integers(file: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    padded = np.zeros((len(offsets), 8), np.uint8)
    padded[:, :width] = file[offsets[:, None] + np.arange(width)]
    return padded.view("<i8")[:, 0]
