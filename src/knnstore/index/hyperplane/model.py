"""The hyperplane family: bit i of a table's code says on which side of plane i a point lies. A bucket holds rows."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from knnstore.index import codec
from knnstore.index.threads import spans
from knnstore.kernels.distances import Rows
from knnstore.storage import Settings

ROW = np.dtype("<u4")
_DEFAULT_TABLES = 32
_DEFAULT_BUCKET_SIZE = 128
_SAMPLE = 2048
_CHUNK_VALUES = 1 << 19


@dataclass
class Hyperplanes:
    """An encoded record is a row, then its code in each table."""

    weights: np.ndarray  # (tables, bits, dim), for vectors as they are stored
    offsets: np.ndarray  # (tables, bits)

    name = "hyperplane"

    def __post_init__(self) -> None:
        self.tables, self.bits, _ = self.weights.shape
        self.record_dtype, self.record_width = np.dtype(np.uint32 if self.bits <= 32 else np.uint64), 1 + self.tables
        self._normals = np.ascontiguousarray(self.weights.reshape(self.offsets.size, -1).T)

    @classmethod
    def learn(cls, rows: Rows, live: np.ndarray, settings: Settings) -> Self:
        """Each table has its own random stream, so more tables leave the first ones as they were."""
        tables = settings.tables or _DEFAULT_TABLES
        bits = settings.bits or max(round(math.log2(max(len(live), 1) / _DEFAULT_BUCKET_SIZE)), 4)
        streams = [np.random.default_rng([settings.seed, table]) for table in range(tables)]
        weights = np.stack([stream.standard_normal((bits, rows.dim)) for stream in streams])
        if settings.scale is not None:
            weights *= settings.scale
        offsets = np.zeros((tables, bits))
        if settings.metric != "cosine" and len(live):
            # Planes through the middle split best, but in few dimensions they would cut only thin wedges.
            shares = 0.5 + (np.stack([stream.random(bits) for stream in streams]) - 0.5) * min(6 / rows.dim, 1)
            sample = rows.vectors[live[:: len(live) // _SAMPLE + 1]].astype(np.float64)
            for table in range(tables):
                heights = np.sort(weights[table] @ sample.T)
                place = shares[table] * (len(sample) - 1)
                below, above = (heights[np.arange(bits), side(place).astype(int)] for side in (np.floor, np.ceil))
                offsets[table] = -(below + above) / 2
        return cls(weights, np.nan_to_num(offsets))

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)

    @property
    def chunk_rows(self) -> int:
        return _CHUNK_VALUES // max(self._normals.shape) + 1

    def margins(self, vectors: np.ndarray) -> np.ndarray:
        """Shape (n, tables * bits): w.x + b for every plane."""
        with np.errstate(all="ignore"):  # a damaged row may hold anything
            margins = vectors.astype(np.float64, copy=False) @ self._normals
            margins += self.offsets.ravel()
        return margins

    def codes(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        codes = np.zeros((len(listed), self.tables, 8), np.uint8)
        for span in spans(len(listed), self.chunk_rows):
            signs = np.zeros((span.stop - span.start, self.tables, -(-self.bits // 8) * 8), bool)
            signs[..., : self.bits] = (self.margins(rows.vectors[listed[span]]) > 0).reshape(-1, *self.offsets.shape)
            packed = np.packbits(signs.ravel(), bitorder="little").reshape(len(signs), self.tables, -1)
            codes[span, :, : packed.shape[2]] = packed
        return codes.view("<u8")[..., 0]

    def encode(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        return np.hstack([listed[:, None], self.codes(rows, listed)], dtype=self.record_dtype, casting="unsafe")

    def block_rows(self, block: bytes) -> np.ndarray:
        return np.frombuffer(block, ROW)

    def logged_codes(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return encoded[:, 0].astype(np.int64), encoded[:, 1:].astype(np.uint64)

    def grouped(self, encoded: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each table: its codes ascending, where each one's rows start (and the end), and the rows."""
        rows = encoded[:, 0].astype(ROW)
        for table in range(self.tables):
            codes = encoded[:, 1 + table].astype(np.min_scalar_type(2**self.bits - 1))
            order = np.argsort(codes, kind="stable")
            codes = codes[order]
            starts = np.flatnonzero(np.concatenate([[len(codes) > 0], codes[1:] != codes[:-1]]))
            yield codes[starts].astype(np.uint64), np.append(starts, len(codes)), rows[order]

    def blocks(self, encoded: np.ndarray) -> tuple[Iterator[tuple[bytes, bytes]], dict[str, Any]]:
        def items() -> Iterator[tuple[bytes, bytes]]:
            for table, (codes, starts, rows) in enumerate(self.grouped(encoded)):
                packed, bounds = rows.tobytes(), (starts * ROW.itemsize).tolist()
                for code, start, end in zip(codes.tolist(), bounds[:-1], bounds[1:], strict=True):
                    yield codec.bucket_key(table, code), packed[start:end]

        return items(), {"rows": len(encoded)}
