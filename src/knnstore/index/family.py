"""What the two hash families have in common.

A part of the index *encodes* rows into a matrix of fixed-width records. The log holds such matrices as they are;
`blocks` sorts one into LMDB values keyed by bucket code.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.engine import Engine
from knnstore.kernels.distances import Rows
from knnstore.kernels.top_k import Request
from knnstore.storage import View


class Effort(NamedTuple):
    """How hard an approximate search tries. `Request` says what the two mean."""

    reach: float
    deviations: float


def approximate_request(rows: Rows, k: int, effort: Effort, is_trial: bool = False) -> Request:
    return Request(rows=rows, k=k, radius=math.inf, exact=False, is_trial=is_trial, **effort._asdict())


def exact_request(rows: Rows, k: int, rho: float = 1.0, radius: float = math.inf) -> Request:
    return Request(rows=rows, k=k, radius=radius, exact=True, rho=rho)


class Part(Protocol):
    """Something learned that keeps data for every row: a hash family, or the signatures."""

    name: str
    record_dtype: np.dtype
    record_width: int

    def fields(self) -> dict[str, Any]:
        """All that the part's `from_fields` needs."""

    def encode(self, rows: Rows, listed: np.ndarray) -> np.ndarray: ...

    def blocks(self, encoded: np.ndarray) -> tuple[Iterable[tuple[bytes, bytes]], dict[str, Any]]:
        """The keys and values in key order, and a summary that an engine checks them against."""


class Family(Part, Protocol):
    """A hash function."""

    tables: int

    def codes(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        """Shape (len(listed), tables), uint64."""

    def block_rows(self, block: bytes) -> np.ndarray:
        """The rows whose code is the block's key."""

    def logged_codes(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of an encoded matrix, and their codes."""


class Contents(NamedTuple):
    """What one commit of the index holds of a part, beside its blocks."""

    summary: dict[str, Any]
    recent: np.ndarray  # the log's encoded rows


class ApproximateEngine(Engine):
    """A family's blocks, ready to be searched within one index commit."""

    least_effort: Effort
    cost_allowance: float  # a factor on the cost up to which a search is worth making approximate


class Located(NamedTuple):
    tables: np.ndarray
    codes: np.ndarray
    addresses: np.ndarray
    lengths: np.ndarray


def locate(view: View, name: str, scattered: bool = False) -> Located:
    keys, addresses, lengths = view.index_locate(name, scattered)
    if len(keys) != len(addresses) * codec.BUCKET_KEY.itemsize:
        raise DamagedError(f"the index has a malformed {name} key")
    parsed = np.frombuffer(keys, codec.BUCKET_KEY)
    return Located(parsed["table"].astype(np.int64), parsed["code"].astype(np.uint64), addresses, lengths)


def stored_buckets(view: View, family: Family) -> Iterator[tuple[int, int, bytes]]:
    for key, block in view.index_items(family.name):
        table, code = np.frombuffer(key, codec.BUCKET_KEY).item()
        yield table, code, block
