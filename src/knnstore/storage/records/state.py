"""The keys of the records environment, and the two values that describe a store. See docs/format.md.

A release extends the format with a key that is left out until a store uses it, or with a new name for a kind. Either
makes earlier readers refuse that store, and no other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, get_args

import msgpack
import numpy as np

from knnstore.errors import StorageError
from knnstore.values.kinds import Kind, kind_class
from knnstore.values.metrics import Metric, is_metric
from knnstore.values.options import DTypeName, Hash

FORMAT = 2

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

# Keys that are left out while they are nil.
_OPTIONAL_KEYS = frozenset({"columns", "given", "language", "sparse", "text", "vector_entries", "wide_ids"})
_KNOWN_VALUES = {
    "format": range(1, FORMAT + 1),
    "ids": (None, "int", "str", "uuid"),
    "wide_ids": ("uint64", "object"),
    "targets": (None, "int", "float", "bool", "str", "vector"),
    "dtype": get_args(DTypeName),
    "hash": get_args(Hash),
}


def numbered(prefix: bytes, number: int) -> bytes:
    return prefix + number.to_bytes(4, "big")


def key_number(key: bytes) -> int:
    return int.from_bytes(key[-4:], "big")


def _pack(fields: dict[str, Any]) -> bytes:
    return msgpack.packb(
        {key: value for key, value in fields.items() if value is not None or key not in _OPTIONAL_KEYS}
    )


def _unpack(payload: bytes, cls: Any) -> dict[str, Any]:
    fields = msgpack.unpackb(payload)
    for key, value in fields.items():
        is_known = is_metric(value) if key == "metric" else key not in _KNOWN_VALUES or value in _KNOWN_VALUES[key]
        if key not in cls.__dataclass_fields__ or not is_known:
            raise StorageError(f"the store has {key}={value!r:.60}, which only a later knnstore reads; upgrade it")
    return fields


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
    columns: list[str] | None = None  # the names in the first table of vectors that had any
    given: list[str] | None = None  # which of metric and standardize the user chose, though at their default values
    text: str | None = None  # the metadata field that keyword search reads
    language: str | None = None  # whose stemmer it uses; None is English
    sparse: bool | None = None  # True or None

    @cached_property
    def kind(self) -> Kind:
        return kind_class(self.metric, bool(self.sparse))(self.metric, self.dim, self.dtype, self.scale)

    def pack(self) -> bytes:
        arrays = {name: getattr(self, name) for name in ("scale", "feature_weights")}
        packed = {name: None if array is None else array.astype("<f8").tobytes() for name, array in arrays.items()}
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return _pack({**fields, **packed, "dtype": self.dtype.name})

    @classmethod
    def unpack(cls, payload: bytes) -> Self:
        fields = _unpack(payload, cls)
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
    format: int = 1
    wide_ids: str | None = None  # the type that holds the integer IDs, once one has passed int64
    vector_entries: int | None = None  # the length of vectors.bin, if its rows are ragged

    @property
    def id_dtype(self) -> str:
        return "object" if self.ids in ("str", "uuid") else self.wide_ids or "int64"

    def copy(self) -> "State":
        return State(*vars(self).values())

    def pack(self) -> bytes:
        return _pack(vars(self))

    @classmethod
    def unpack(cls, payload: bytes) -> Self:
        return cls(**_unpack(payload, cls))
