"""What a hyperplane search needs beside the buckets: the planes in 16 bits, and a signature to rank each row by."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.family import locate
from knnstore.index.hyperplane.model import Hyperplanes
from knnstore.index.threads import spans
from knnstore.index.voronoi.projection import Projection
from knnstore.kernels.distances import Rows
from knnstore.kernels.hyperplane_probes import PLANES_AT_ONCE
from knnstore.kernels.hyperplane_ranking import (
    HEAD_WORDS,
    SIGNATURE_BITS,
    SIGNATURE_WORDS,
    TAIL_WORDS,
    Signed,
    sign_points,
)
from knnstore.kernels.language.memory import CACHE_LINE, aligned
from knnstore.kernels.projector import COLUMN_LENGTH
from knnstore.storage import View

_PADDING = CACHE_LINE - 16  # LMDB puts large values 16 bytes into a page
_SAMPLE = 2048
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class Signatures:
    """An encoded record is a row, then its signature. The only block holds every row's tail, then every head."""

    projection: Projection
    thresholds: np.ndarray
    planes: Projection  # with `offsets`, it gives a query's margins in the units of sketch space
    offsets: np.ndarray

    name = "signatures"
    record_dtype = np.dtype(np.int64)
    record_width = 1 + SIGNATURE_WORDS

    @classmethod
    def learn(cls, rows: Rows, live: np.ndarray, projection: Projection, family: Hyperplanes) -> Self:
        """A coordinate that gets several bits has its thresholds at evenly spaced quantiles."""
        ordered = np.sort(projection.project(rows, live[:: math.ceil(len(live) / _SAMPLE)])[0], axis=0)
        turns, coordinates = np.divmod(np.arange(SIGNATURE_BITS), ordered.shape[1])
        counts = np.bincount(coordinates)[coordinates]
        # A median says the most, so it comes first, into the head. The next few spread out evenly.
        spots = (0.5 + _GOLDEN * np.arange(counts.max())) % 1
        places = ((spots < spots[turns, None]) & (np.arange(len(spots)) < counts[:, None])).sum(1)
        shares = (places + 1) / (counts + 1)
        thresholds = ordered[(shares * len(ordered)).astype(int), coordinates]
        return cls(projection, thresholds, *_rounded_planes(family, projection, rows))

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        projection, planes = Projection(**fields["projection"]), Projection(**fields["planes"])
        return cls(projection, fields["thresholds"], planes, fields["offsets"])

    def encode(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        points, signatures = (
            self.projection.project(rows, listed)[0],
            np.empty((len(listed), SIGNATURE_WORDS), np.int64),
        )
        sign_points(points, points.shape[1], self.thresholds, len(points), signatures)
        return np.hstack([listed[:, None], signatures])

    def blocks(self, encoded: np.ndarray) -> tuple[Iterator[tuple[bytes, bytes]], dict[str, Any]]:
        end_row = int(encoded[-1, 0]) + 1 if len(encoded) else 0
        signed = by_row(encoded, 0, end_row)
        block = b"".join([bytes(_PADDING), signed.tails.ravel().data, signed.heads.ravel().data])
        return iter([(codec.bucket_key(0, 0), block)]), {"end_row": end_row}

    def stored(self, view: View, end_row: int) -> Signed:
        located = locate(view, self.name)
        if located.lengths.tolist() != [_PADDING + end_row * SIGNATURE_BITS // 8]:
            raise DamagedError("the index's signatures are not those that it lists")
        tails = int(located.addresses[0]) + _PADDING
        return Signed(first_row=0, count=end_row, heads=tails + end_row * TAIL_WORDS * 8, tails=tails)


def by_row(encoded: np.ndarray, first_row: int, end_row: int) -> Signed:
    heads, tails = (aligned((end_row - first_row, words), np.int64) for words in (HEAD_WORDS, TAIL_WORDS))
    for span in spans(len(encoded), 1 << 16):
        slots = encoded[span, 0] - first_row
        heads[slots], tails[slots] = np.hsplit(encoded[span, 1:], [HEAD_WORDS])
    return Signed(first_row=first_row, count=end_row - first_row, heads=heads, tails=tails)


def _rounded_planes(family: Hyperplanes, projection: Projection, rows: Rows) -> tuple[Projection, np.ndarray]:
    """For vectors as `projection` scales and centres them. Zeros fill the last PLANES_AT_ONCE."""
    normals, spare = family.weights.reshape(-1, rows.dim), -family.offsets.size % PLANES_AT_ONCE
    if rows.scaled:
        scale = rows.scale[: rows.dim]
        normals = normals / np.where(scale != 0, scale, np.inf)
    offsets = (normals @ projection.mean + family.offsets.ravel()) * projection.unit
    unit = float(max(np.abs(normals).max() / 32767, np.linalg.norm(normals, axis=1).max() / COLUMN_LENGTH)) or 1.0
    basis = np.pad(np.rint(normals.T / unit).astype(np.int16), ((0, 0), (0, spare)))
    planes = Projection(projection.mean, projection.unit, 0.0, np.ascontiguousarray(basis), unit, 0.0)
    return planes, np.pad(offsets.clip(-1e30, 1e30), (0, spare)).astype(np.float32)
