"""One cache line per row, by which a hyperplane search ranks the rows of the buckets it probes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.family import locate
from knnstore.index.threads import spans
from knnstore.index.voronoi.projection import Projection
from knnstore.kernels.distances import Rows
from knnstore.kernels.hyperplane_search import SIGNATURE_BITS, SIGNATURE_WORDS, sign_points
from knnstore.kernels.language.memory import CACHE_LINE, aligned
from knnstore.storage import View

_PADDING = CACHE_LINE - 16  # LMDB puts large values 16 bytes into a page
_SAMPLE = 2048


@dataclass
class Signatures:
    """An encoded record is a row, then its signature. The only block holds every row's, in order of row."""

    projection: Projection
    thresholds: np.ndarray

    name = "signatures"
    record_dtype = np.dtype(np.int64)
    record_width = 1 + SIGNATURE_WORDS

    @classmethod
    def learn(cls, rows: Rows, live: np.ndarray, projection: Projection) -> Self:
        """A coordinate that gets several bits has its thresholds at evenly spaced quantiles."""
        ordered = np.sort(projection.project(rows, live[:: math.ceil(len(live) / _SAMPLE)])[0], axis=0)
        turns, coordinates = np.divmod(np.arange(SIGNATURE_BITS), ordered.shape[1])
        shares = (turns + 1) / (np.bincount(coordinates)[coordinates] + 1)
        return cls(projection, ordered[(shares * len(ordered)).astype(int), coordinates])

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(Projection(**fields["projection"]), fields["thresholds"])

    def encode(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        points, signatures = (
            self.projection.project(rows, listed)[0],
            np.empty((len(listed), SIGNATURE_WORDS), np.int64),
        )
        sign_points(points, points.shape[1], self.thresholds, len(points), signatures)
        return np.hstack([listed[:, None], signatures])

    def by_row(self, encoded: np.ndarray, first_row: int, end_row: int) -> np.ndarray:
        signatures = aligned((end_row - first_row, SIGNATURE_WORDS), np.int64)
        for span in spans(len(encoded), 1 << 16):
            signatures[encoded[span, 0] - first_row] = encoded[span, 1:]
        return signatures

    def blocks(self, encoded: np.ndarray) -> tuple[Iterator[tuple[bytes, bytes]], dict[str, Any]]:
        end_row = int(encoded[-1, 0]) + 1 if len(encoded) else 0
        block = b"".join([bytes(_PADDING), self.by_row(encoded, 0, end_row).ravel().data])
        return iter([(codec.bucket_key(0, 0), block)]), {"end_row": end_row}

    def address(self, view: View, end_row: int) -> int:
        located = locate(view, self.name)
        if located.lengths.tolist() != [_PADDING + end_row * CACHE_LINE]:
            raise DamagedError("the index's signatures are not those that it lists")
        return int(located.addresses[0]) + _PADDING
