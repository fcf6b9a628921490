"""The voronoi family: a point's code is the number of its nearest centre, and a bucket holds sketches."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from knnstore.index import codec
from knnstore.index.threads import in_parallel
from knnstore.index.voronoi import blocks
from knnstore.index.voronoi.centres import Assignment, Codebook, learn_codebook
from knnstore.index.voronoi.projection import Projection, learn_projection
from knnstore.kernels.distances import Rows
from knnstore.kernels.sketches import BIAS, ROW

# An encoded record is a sketch, then these two words.
_KEY = -2  # twice the bucket, plus one in a second bucket
_RESIDUAL = -1  # float32

_HELD_OUT = 16
_MOST_ENERGY = 2.0  # an outlier counts for no more in its bucket's spread; the whole store's is about 1
_CENTRAL = 12  # a centre's squared length over its bucket's spread, up to which a query's own code is fine enough
_SHARP = 1e-3  # the same for its sketch's error, up to which the router's distance is
_ENTRIES_PER_PIECE = 1 << 16
_BUCKET_SIZE = 128  # own points; past a million rows, buckets grow with the square root of the store
_SAMPLE_PER_CENTRE = 128
_SAMPLE_BYTES = 640 << 20
_DISK_SHARE = 1.6  # times the vectors in float32
_PAGE_WASTE = 1.19  # blocks take whole tiles and whole pages
_RECORD_BYTES = 40  # what storage keeps for a row beside its vector


def _doubled_share(dim: int, rank: int) -> float:
    """How many points get a second bucket: most, as far as the store stays within its share of the disk."""
    entries_afforded = ((_DISK_SHARE - 1) * 4 * dim - _RECORD_BYTES) / (_PAGE_WASTE * blocks.entry_bytes(rank))
    return min(max(entries_afforded - 1, 0.3), 0.95)


def is_held_out(serials: np.ndarray) -> np.ndarray:
    """These rows never train the centres, so calibration can use them as queries."""
    return (serials * np.uint32(0x9E3779B1)) < 2**32 // _HELD_OUT


def _learn_centres(
    rows: Rows, listed: np.ndarray, projection: Projection, count: int, random: np.random.Generator, threads: int | None
) -> Codebook:
    held_out, rank = is_held_out(rows.serials[listed]), projection.rank
    trainable = listed if held_out.all() else listed[~held_out]
    size = min(len(trainable), count * _SAMPLE_PER_CENTRE, max(_SAMPLE_BYTES // (4 * rank), 8 * count))
    sample, points = np.sort(random.choice(trainable, size, replace=False)), np.empty((size, rank), np.float32)

    def project(span: slice) -> None:
        points[span] = projection.project(rows, sample[span])[0]

    in_parallel(project, size, threads, 1024, 8192)
    return learn_codebook(points, count, random, threads)


def _trial(rows: Rows, listed: np.ndarray, projection: Projection, codebook: Codebook) -> Assignment:
    """How the centres suit rows that did not train them."""
    held_out = is_held_out(rows.serials[listed])
    tried = listed[held_out] if held_out.any() else listed
    return codebook.assign(projection.project(rows, tried[:: len(tried) // 2048 + 1])[0], wants_seconds=True)


@dataclass
class Voronoi:
    projection: Projection
    codebook: Codebook
    second_cost: float  # a point also goes into its second bucket if that costs less than this
    typical_residual: float

    name = "voronoi"
    tables = 1
    record_dtype = np.dtype(np.int32)

    def __post_init__(self) -> None:
        self.words = blocks.sketch_words(self.projection.rank)
        self.record_width = self.words + 2

    @classmethod
    def learn(cls, rows: Rows, live: np.ndarray, seed: int, approximate: bool, threads: int | None) -> Self:
        """Second buckets help only an `approximate` search."""
        random = np.random.default_rng(seed)
        projection = learn_projection(rows, live, random)
        count = max(min(len(live) // _BUCKET_SIZE, 8 * math.isqrt(len(live))), 1)
        codebook = _learn_centres(rows, live, projection, count, random, threads)
        trial = _trial(rows, live, projection, codebook)
        share = _doubled_share(rows.dim, projection.rank)
        second_cost = float(np.quantile(np.minimum(trial.second_costs, 1e30), share)) if approximate else 0.0
        return cls(projection, codebook, second_cost, float(np.sqrt(trial.gaps).mean()))

    def extended(self, rows: Rows, recent: np.ndarray, earlier: int, seed: int, threads: int | None) -> Self:
        """With more centres, for `recent` rows that are unlike the `earlier` many. Old buckets keep their codes."""
        random, count = (
            np.random.default_rng(seed),
            math.ceil(len(self.codebook) * len(recent) / max(earlier, len(recent))),
        )
        codebook = self.codebook.joined(_learn_centres(rows, recent, self.projection, count, random, threads))
        residual = float(np.sqrt(_trial(rows, recent, self.projection, codebook).gaps).mean())
        return replace(self, codebook=codebook, typical_residual=residual)

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        projection, codebook = Projection(**fields["projection"]), Codebook(**fields["codebook"])
        return cls(projection, codebook, fields["second_cost"], fields["typical_residual"])

    def codes(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        return self.codebook.assign(self.projection.project(rows, listed)[0]).homes.astype(np.uint64)[:, None]

    def encode(self, rows: Rows, listed: np.ndarray) -> np.ndarray:
        points, dropped = self.projection.project(rows, listed)
        homes, _, seconds, costs = self.codebook.assign(points, wants_seconds=self.second_cost > 0)
        doubled = np.flatnonzero(costs < self.second_cost)
        sources, buckets = np.concatenate([np.arange(len(listed)), doubled]), np.concatenate([homes, seconds[doubled]])
        entries, lengths = blocks.sketch(points, dropped, self.codebook.points, sources, buckets)
        entries[:, blocks.trailer_word(ROW)] = listed[sources]
        return self._records(entries, buckets, len(listed), lengths)

    def decode(self, bucket: int, block: bytes, radius: float) -> np.ndarray:
        """A block as `encode` would give it, but for each residual being the bucket's radius."""
        entries, own = blocks.unpack(block, self.codebook.points[bucket])
        return self._records(entries, bucket, own, np.float32(radius))

    def _records(self, entries: np.ndarray, buckets: Any, own: int, lengths: Any) -> np.ndarray:
        records = np.empty((len(entries), self.record_width), np.int32)
        records[:, :_KEY], records[:, _KEY], records[:, _RESIDUAL] = entries, 2 * buckets, lengths.view(np.int32)
        records[own:, _KEY] += 1
        return records

    def encoded_rows(self, encoded: np.ndarray) -> np.ndarray:
        return encoded[:, self.words + blocks.trailer_word(ROW)]

    def block_rows(self, block: bytes) -> np.ndarray:
        return blocks.own_rows(block, self.projection.rank)

    def logged_codes(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = encoded[:, _KEY] % 2 == 0
        return self.encoded_rows(encoded)[own], (encoded[own, _KEY] // 2).astype(np.uint64)[:, None]

    def grouped(self, encoded: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """The order that sorts records into blocks, and each bucket's counts and radius."""
        count = len(self.codebook)
        keys = encoded[:, _KEY].astype(np.min_scalar_type(2 * count))
        sizes = np.bincount(keys, minlength=2 * count).reshape(count, 2)
        # Non-negative floats order as their bits do.
        radii = np.zeros(2 * count, np.int32)
        np.maximum.at(radii, keys, encoded[:, _RESIDUAL])
        summary = {"own": sizes[:, 0], "sizes": sizes.sum(1), "radii": radii[::2].copy().view(np.float32)}
        return np.argsort(keys, kind="stable"), summary

    def pack(
        self, encoded: np.ndarray, order: np.ndarray, sizes: np.ndarray, buckets: np.ndarray, central: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`blocks.pack` for these buckets. `sizes` and `central` have a value for every bucket there is."""
        offsets = self.codebook.points[buckets] * central[buckets, None]
        return blocks.pack(encoded, order, sizes[buckets], offsets, self.projection.dropped_agreement)

    def blocks(self, encoded: np.ndarray) -> tuple[Iterator[tuple[bytes, bytes]], dict[str, Any]]:
        """The summary also has each bucket's mean squared residual, and whether it is central."""
        order, summary = self.grouped(encoded)
        energies = np.fmin(encoded[:, self.words + blocks.trailer_word(BIAS)].view(np.float32), _MOST_ENERGY)
        spreads = np.bincount(encoded[:, _KEY], energies, 2 * len(self.codebook))[::2] / np.maximum(summary["own"], 1)
        lengths, errors = (np.square(side).sum(1) for side in (self.codebook.points, self.codebook.sketch_errors))
        summary |= {"spreads": spreads, "central": (lengths < _CENTRAL * spreads) & (errors < _SHARP * spreads)}
        return self._packed(encoded, order, summary), summary

    def _packed(self, entries: np.ndarray, order: np.ndarray, summary: dict[str, Any]) -> Iterator[tuple[bytes, bytes]]:
        own, sizes, central = summary["own"], summary["sizes"], summary["central"]
        buckets, starts = np.flatnonzero(sizes), np.cumsum(sizes) - sizes
        for piece in np.split(buckets, np.flatnonzero(np.diff(starts[buckets] // _ENTRIES_PER_PIECE)) + 1):
            if len(piece):
                members = order[starts[piece[0]] : starts[piece[-1]] + sizes[piece[-1]]]
                packed, bounds = self.pack(entries, members, sizes, piece, central)
                for bucket, start, end in zip(piece.tolist(), bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
                    header = blocks.HEADER.pack(own[bucket], sizes[bucket], central[bucket])
                    yield codec.bucket_key(0, bucket), header + packed[start:end].tobytes()

    def has_drifted(self, recent: np.ndarray, own_sizes: np.ndarray) -> bool:
        """Whether recent rows lie much farther from their centres than the learned ones did, or crowd a few buckets."""
        own = recent[:, _KEY] % 2 == 0
        if own.sum() < 256:
            return False
        is_far = recent[own, _RESIDUAL].view(np.float32).mean() > 1.15 * self.typical_residual
        added = np.bincount(recent[own, _KEY] // 2, minlength=len(own_sizes))
        expected = (own_sizes + 1) * (added.sum() / (own_sizes + 1).sum())
        return bool(is_far or np.abs(added - expected).sum() > np.sqrt(expected).sum() + 0.5 * added.sum())
