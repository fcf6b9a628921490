"""The bytes of one row, spread over three files.

    vectors.bin   the vector
    rows.bin      key i64, serial u32, checksum u32, heap_end u64, then 8 bytes for each target value
    heap.bin      for a text ID its length u32 and its UTF-8; then the metadata, if any, as msgpack

The key is an integer ID itself, or the hash of a text ID. A row's heap entry starts where the previous one ends.
"""

from collections.abc import Iterable
from functools import cache
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

import numpy as np

from knnstore.files.array_file import ArrayFile

ID_LENGTH_BYTES = 4
CHUNK_BYTES = 8 << 20
CHUNK_ROWS = 1 << 16


class RowFiles(NamedTuple):
    vectors: ArrayFile
    rows: ArrayFile
    heap: ArrayFile


@cache
def row_dtype(target_width: int) -> np.dtype:
    fixed = [("key", "<i8"), ("serial", "<u4"), ("checksum", "<u4"), ("heap_end", "<u8")]
    return np.dtype([*fixed, ("target", "<i8", (target_width,))])


def chunk_rows(row_bytes: int) -> int:
    """How many rows to handle at a time."""
    return max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(row_bytes, 1)))


def id_keys(ids: np.ndarray | list[str]) -> np.ndarray:
    if isinstance(ids, np.ndarray):
        return ids
    return np.frombuffer(b"".join([blake2b(name.encode(), digest_size=8).digest() for name in ids]), "<i8")


def id_prefixes(ids: list[str]) -> list[bytes]:
    """How each text ID begins its heap entry."""
    return [len(name).to_bytes(ID_LENGTH_BYTES, "little") + name for name in map(str.encode, ids)]


def metadata_start(entry: bytes) -> int:
    """Where the text ID of a heap entry ends."""
    return ID_LENGTH_BYTES + int.from_bytes(entry[:ID_LENGTH_BYTES], "little")


def checksums(numbers: Iterable[int], table: np.ndarray, vectors: np.ndarray, entries: list[bytes] | None) -> list[int]:
    """The CRC-32 of each row: record (its checksum zero), vector, heap entry, starting from the row's number."""
    sums = map(crc32, _row_bytes(vectors), map(crc32, _row_bytes(table), numbers))
    return list(sums if entries is None else map(crc32, entries, sums))


def _row_bytes(array: np.ndarray) -> list[bytes]:
    return np.frombuffer(array, f"V{array.nbytes // len(array)}").tolist() if len(array) else []
