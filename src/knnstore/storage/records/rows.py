"""The bytes of one row, spread over three files.

    vectors.bin   the vector
    rows.bin      key i64, serial u32, checksum u32, heap_end u64, 8 bytes for each target value, and if the
                  vector is ragged, its place
    heap.bin      what the key does not tell of the ID; then the metadata, if any, as msgpack

The key is the low 64 bits of an integer ID, or the hash of any other. A heap entry starts where the previous one ends.
"""

from collections.abc import Iterable
from functools import cache
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

import numpy as np

from knnstore.files.array_file import ArrayFile
from knnstore.storage.records.ragged import PLACE_FIELDS
from knnstore.values.ids import Ids, id_kind
from knnstore.values.limits import LARGEST_ID, LARGEST_INT64

ID_LENGTH_BYTES = 4
# Begins the entry of an ID above int64, whose key is that of a negative one. No msgpack value begins so.
UNSIGNED = b"\xc1"
CHUNK_BYTES = 8 << 20
CHUNK_ROWS = 1 << 16


class RowFiles(NamedTuple):
    vectors: ArrayFile
    rows: ArrayFile
    heap: ArrayFile


@cache
def row_dtype(target_width: int, is_ragged: bool) -> np.dtype:
    fixed = [("key", "<i8"), ("serial", "<u4"), ("checksum", "<u4"), ("heap_end", "<u8")]
    return np.dtype([*fixed, ("target", "<i8", (target_width,)), *PLACE_FIELDS * is_ragged])


def chunk_rows(row_bytes: int) -> int:
    """How many rows to handle at a time."""
    return max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(row_bytes, 1)))


def id_keys(ids: Ids) -> np.ndarray:
    if isinstance(ids, np.ndarray):
        return ids
    if id_kind(ids) == "int":
        return np.array([number & LARGEST_ID for number in ids], np.uint64).view(np.int64)
    return np.frombuffer(b"".join([blake2b(name, digest_size=8).digest() for name in _id_bytes(ids)]), "<i8")


def id_prefixes(ids: Ids) -> list[bytes] | None:
    """How each ID begins its heap entry."""
    if isinstance(ids, np.ndarray):
        return None
    if id_kind(ids) == "int":
        return [UNSIGNED if number > LARGEST_INT64 else b"" for number in ids]
    return [len(name).to_bytes(ID_LENGTH_BYTES, "little") + name for name in _id_bytes(ids)]


def metadata_start(entry: bytes, kind: str | None) -> int:
    """Where the ID of a heap entry ends."""
    if kind == "int":
        return int(entry.startswith(UNSIGNED))
    return ID_LENGTH_BYTES + int.from_bytes(entry[:ID_LENGTH_BYTES], "little")


def checksums(
    numbers: Iterable[int], table: np.ndarray, vectors: list[bytes], entries: list[bytes] | None
) -> list[int]:
    """The CRC-32 of each row: record (its checksum zero), vector, heap entry, starting from the row's number."""
    sums = map(crc32, vectors, map(crc32, row_bytes(table), numbers))
    return list(sums if entries is None else map(crc32, entries, sums))


def _id_bytes(ids: list) -> list[bytes]:
    if id_kind(ids) == "uuid":
        return [uuid.bytes for uuid in ids]
    return [name.encode(errors="surrogatepass") for name in ids]


def row_bytes(array: np.ndarray) -> list[bytes]:
    return np.frombuffer(array, f"V{array.nbytes // len(array)}").tolist() if len(array) else []
