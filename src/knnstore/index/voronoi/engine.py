"""Searches a voronoi family's blocks where they lie in LMDB's map, approximately or by hard bounds."""

import math
from collections.abc import Sequence

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index.family import Contents, Effort, locate, measuring_cost
from knnstore.index.flat import padded
from knnstore.index.threads import spans
from knnstore.index.voronoi import tiles
from knnstore.index.voronoi.model import BLOCK_HEADER, Voronoi
from knnstore.kernels import bucket_scan
from knnstore.kernels.distances import Rows
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned, aligned_copy
from knnstore.kernels.shortlist import Query, Shortlists
from knnstore.kernels.sketches import Doubt, Probe
from knnstore.kernels.top_k import Nearest
from knnstore.kernels.voronoi_search import EXACT, TRAITS, Search, search_buckets
from knnstore.storage import View

EXACTLY = Effort(0.0, EXACT, math.inf)
NEAREST_BUCKET = Effort(-1.0, 1.0, math.inf)
LARGEST_APPROXIMATE_K = 1000

_SCRATCH_BYTES = 16 << 20  # for one thread's queries
_MOST_VISITS = 1 << 20


def _list_capacity(k: int) -> int:
    return (min(k, LARGEST_APPROXIMATE_K) // LANES + 2) * 4 * LANES


class VoronoiEngine:
    """`familiar_gaps` are the kernel's `small_gap`, `large_gap` and `greatest_gap`."""

    def __init__(
        self, view: View, family: Voronoi, contents: Contents, indexed: int, familiar_gaps: Sequence[float]
    ) -> None:
        summary, recent = contents
        self.family, self._indexed, self._familiar_gaps = family, indexed, familiar_gaps
        self._dim, codebook = view.records.vectors.shape[1], family.codebook
        order, logged = family.grouped(recent)
        self._recent_tiles, starts = tiles.pack(recent[:, : family.words], order, logged["sizes"])
        directory = np.zeros((len(codebook), bucket_scan.BLOCKS_PER_BUCKET, bucket_scan.BLOCK_COLUMNS), np.int64)
        tile_bytes = 4 * LANES * family.words
        directory[:, 0, bucket_scan.ADDRESS] = _addresses(view, family, summary["sizes"], tile_bytes)
        directory[:, 1, bucket_scan.ADDRESS] = self._recent_tiles.ctypes.data + starts[:-1] * tile_bytes
        for part, counts in enumerate((summary, logged)):
            directory[:, part, bucket_scan.OWN], directory[:, part, bucket_scan.ENTRIES] = (
                counts["own"],
                counts["sizes"],
            )
        radii = np.maximum(summary["radii"], logged["radii"])
        self._buckets = bucket_scan.Buckets(
            centres=codebook.centres,
            directory=directory,
            radii=aligned_copy(radii),
            group_radii=aligned_copy(np.maximum.reduceat(radii + codebook.group_offsets, codebook.group_starts[:-1])),
        )
        self._spare: list[tuple[int, int, Search]] = []

    def batch_size(self, k: int) -> int:
        return _SCRATCH_BYTES // (4 * self._buckets.centres.width + 9 * _list_capacity(k) + 256)

    def search(
        self,
        rows: Rows,
        effort: Effort,
        queries: np.ndarray,
        found: np.ndarray,
        distances: np.ndarray,
        rho_squared: float = 1.0,
        radius: float = math.inf,
    ) -> int:
        count, k = found.shape
        scratch = self._scratch(count, k)
        outcome = search_buckets(scratch[2], rows, *effort, rho_squared, radius, k, queries, count, found, distances)
        self._spare.append(scratch)
        return outcome

    def trial(self, rows: Rows, effort: Effort, queries: np.ndarray, found: np.ndarray, distances: np.ndarray) -> float:
        return self._traced(rows, effort, queries, found, distances)[0]

    def traits(self, rows: Rows, queries: np.ndarray, k: int) -> np.ndarray:
        """Shape (n, 2): the squared distance to the nearest centre, and the hardness."""
        traits = []
        for span in spans(len(queries), self.batch_size(k)):
            shape = span.stop - span.start, k
            traits.append(
                self._traced(rows, NEAREST_BUCKET, queries[span], np.empty(shape, np.int64), np.empty(shape))[1]
            )
        return np.concatenate(traits)

    def hardness(self, rows: Rows, queries: np.ndarray, k: int, true_kth: np.ndarray) -> np.ndarray:
        return self.traits(rows, queries, k)[:, 1]

    def effort(self, k: int, level: float, missed: float, hardness: np.ndarray) -> Effort:
        least = 0.45 if self.family.projection.space.truncated else 0.7  # wide rows cost more to measure
        least += 0.8 / k**2  # a limit that rests on one estimate is itself unsure
        # Hard queries miss a multiple of the usual share, so they need more help the larger that is.
        usual = float(np.quantile(hardness, max(0.99 - 7 * missed**2, 0.7)))
        return Effort(0.13 * level + 0.1, least - 0.45 * math.log10(missed), usual, min(0.1 + 14 * missed**2, 0.3))

    def _traced(
        self, rows: Rows, effort: Effort, queries: np.ndarray, found: np.ndarray, distances: np.ndarray
    ) -> tuple[float, np.ndarray]:
        (count, k), rank = found.shape, self._buckets.centres.rank
        _, _, search = scratch = self._scratch(count, k)
        search_buckets(search, rows, *effort, 1.0, math.inf, k, queries, count, found, distances)
        scanned, visited = search.scan.current("scanned"), search.scan.current("visited")
        cost = count * (2000 + 20 * rank) + visited * (40 + 0.2 * rank) + self.scanning_cost(scanned)
        cost += search.scan.lists.current("measured") * 3 * measuring_cost(rows)
        traits = search.traits[:count].copy()
        self._spare.append(scratch)
        return cost, traits

    def scanning_cost(self, entries: float) -> float:
        return entries * (self._buckets.centres.rank + 32) * 0.008

    def _scratch(self, count: int, k: int) -> tuple[int, int, Search]:
        try:
            scratch = self._spare.pop()
            if scratch[0] >= count and scratch[1] // LANES == k // LANES:
                return scratch
        except IndexError:
            pass
        return count, k, self._new_search(count, k)

    def _new_search(self, count: int, k: int) -> Search:
        projection, centres, capacity = self.family.projection, self._buckets.centres, _list_capacity(k)
        projector = projection.new_projector(count)
        visits = min(count * centres.count, _MOST_VISITS) + centres.count + 1
        lists = Shortlists(
            target=projector.target,
            nearest=Nearest(),
            capacity=capacity,
            bounds=aligned((bucket_scan.PROBES_TOGETHER + 1) * LANES, np.float32),
            indexed=self._indexed,
        )
        queries = Query.array(
            count,
            point=aligned((count, centres.width), np.float32),
            listed_rows=aligned((count, capacity), np.int32),
            listed_bounds=aligned((count, capacity), np.float32),
            uppers=aligned((count, LANES + padded(min(k, LARGEST_APPROXIMATE_K) + 1)), np.float32),
        )
        scan = bucket_scan.Scan(
            buckets=self._buckets,
            lists=lists,
            queries=queries,
            probes=Probe.array(
                bucket_scan.MOST_PROBES, code=aligned((bucket_scan.MOST_PROBES, centres.width), np.uint8)
            ),
            blind_bounds=aligned(bucket_scan.BLIND_ENTRIES, np.float32),
            visitors=np.empty(bucket_scan.MOST_PROBES, np.int32),
            visits=np.empty((visits, 2), np.int32),
            sorted_visits=np.empty((visits, 2), np.int32),
            visit_capacity=visits,
            bucket_starts=np.empty(centres.count + 1, np.int32),
        )
        return Search(
            dropped_agreement=projection.dropped_agreement,
            dropped_deviation=projection.dropped_deviation,
            small_gap=self._familiar_gaps[0],
            large_gap=self._familiar_gaps[1],
            greatest_gap=self._familiar_gaps[2],
            projector=projector,
            router=self.family.codebook.new_router(count),
            scan=scan,
            certain=Doubt(),
            confident=Doubt(),
            lead_visit=np.empty(2, np.int32),
            traits=np.zeros((count, TRAITS), np.float32),
        )


def _addresses(view: View, family: Voronoi, sizes: np.ndarray, tile_bytes: int) -> np.ndarray:
    """Where each bucket's tiles start. Kernels trust these, so they must agree with the checksummed sizes."""
    located, filled = locate(view, family.name), np.flatnonzero(sizes)
    lengths = BLOCK_HEADER.size + -(-sizes[filled] // LANES) * tile_bytes
    if not (np.array_equal(located.codes, filled) and np.array_equal(located.lengths, lengths)):
        raise DamagedError("the index's voronoi buckets are not those that it lists")
    addresses = np.zeros(len(sizes), np.int64)
    addresses[filled] = located.addresses + BLOCK_HEADER.size
    return addresses
