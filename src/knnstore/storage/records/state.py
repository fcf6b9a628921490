"""The keys of the records environment, and the two values that describe a store. See docs/format.md."""

from dataclasses import dataclass
from typing import Any, Self

import msgpack
import numpy as np

from knnstore.values.metrics import Metric

STATE_KEY = b"state"
SETTINGS_KEY = b"settings"
ATTRIBUTES_KEY = b"attributes"
PLANES_KEY = b"planes"
QUERIES_KEY = b"queries"
LAST_DEAD_KEY = b"last_dead"
DEAD_PREFIX = b"D"
FIELD_PREFIX = b"F"
ID_PREFIX = b"I"
LABEL_PREFIX = b"L"

MOST_ROWS = 2**31 - 1


def numbered(prefix: bytes, number: int) -> bytes:
    return prefix + number.to_bytes(4, "big")


def key_number(key: bytes) -> int:
    return int.from_bytes(key[-4:], "big")


@dataclass(frozen=True, eq=False)
class Settings:
    """What the user chose. Until the first batch, `dim` may be None and `dtype` provisional."""

    metric: Metric
    dim: int | None
    dtype: np.dtype
    scale: np.ndarray | None
    hash: str
    tables: int | None
    bits: int | None
    seed: int
    dtype_is_fixed: bool = True
    standardize: bool = False
    feature_weights: np.ndarray | None = None

    def pack(self) -> bytes:
        arrays = {name: getattr(self, name) for name in ("scale", "feature_weights")}
        packed = {name: None if array is None else array.astype("<f8").tobytes() for name, array in arrays.items()}
        return msgpack.packb({**vars(self), **packed, "dtype": self.dtype.name})

    @classmethod
    def unpack(cls, payload: bytes) -> Self:
        fields: dict[str, Any] = msgpack.unpackb(payload)
        for name in ("scale", "feature_weights"):
            if fields[name] is not None:
                fields[name] = np.frombuffer(fields[name], "<f8").astype(np.float64)
        return cls(**{**fields, "dtype": np.dtype(fields["dtype"])})


@dataclass
class State:
    """The counts that a commit publishes. Only a writer's private copy is ever changed."""

    commit: int = 0
    rows: int = 0
    dead: int = 0
    heap_bytes: int = 0
    next_serial: int = 0
    catalogued: int = 0  # rows below this are in the ID blocks and the field segments
    ids: str | None = None
    largest_id: int | None = None
    targets: str | None = None
    target_width: int = 0
    integer_rows: int = 0  # rows written before integer targets were widened to floats
    labels: int = 0
    has_metadata: bool = False
    settings_commit: int = 0
    index: int = 0
    successor: int = 0

    def copy(self) -> "State":
        return State(*vars(self).values())

    def pack(self) -> bytes:
        return msgpack.packb(vars(self))

    @classmethod
    def unpack(cls, payload: bytes) -> Self:
        return cls(**msgpack.unpackb(payload))
