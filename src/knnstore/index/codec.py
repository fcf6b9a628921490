"""How the index spells its keys and its small values. docs/format.md describes the same."""

import struct
from typing import Any

import msgpack
import numpy as np

# Big-endian, so that LMDB's order is that of the numbers.
BUCKET_KEY = np.dtype([("table", ">u2"), ("code", ">u8")])
_ARRAY_EXTENSION = 1


def bucket_key(table: int, code: int) -> bytes:
    return struct.pack(">HQ", table, code)


def log_key(family: str, first_row: int) -> bytes:
    return family.encode() + first_row.to_bytes(8, "big")


def pack(fields: dict[str, Any]) -> bytes:
    """A msgpack map whose values may be arrays of numbers."""
    return bytes(msgpack.packb(fields, default=_pack_array))


def unpack(payload: bytes) -> dict[str, Any]:
    return dict(msgpack.unpackb(payload, ext_hook=_unpack_array))


def _pack_array(array: np.ndarray | np.generic) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return msgpack.ExtType(_ARRAY_EXTENSION, msgpack.packb([array.dtype.str, array.shape, array.tobytes()]))


def _unpack_array(extension: int, payload: bytes) -> np.ndarray:
    dtype, shape, data = msgpack.unpackb(payload)
    return np.frombuffer(data, dtype).reshape(shape)
