"""Searches a voronoi family's blocks where they lie in LMDB's map, approximately or by hard bounds."""

from functools import partial
from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import costs
from knnstore.index.engine import Engine
from knnstore.index.family import ApproximateEngine, Contents, Effort, locate
from knnstore.index.flat import flat_engine, padded
from knnstore.index.header import Header
from knnstore.index.scratch import ScratchPool, largest_alike
from knnstore.index.voronoi import blocks
from knnstore.index.voronoi.model import Voronoi
from knnstore.kernels.exact_scan import FIRST_ENTRIES, MOST_PROBES, ExactScan
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import aligned, aligned_copy, in_python
from knnstore.kernels.lookahead import STREAMS, Lookahead, Stream
from knnstore.kernels.probing import Rule
from knnstore.kernels.rank_sort import RankSort
from knnstore.kernels.shortlist import Query, Shortlists, query_words
from knnstore.kernels.sign_scan import BOUNDS_APART, MASKED, PIECE, SignScan
from knnstore.kernels.signs import SignProbe
from knnstore.kernels.sketches import PROBES_TOGETHER, Code, Margins
from knnstore.kernels.survivors import ENOUGH_SURVIVORS, MOST_VISITORS, Survivor, Survivors, Visitor
from knnstore.kernels.top_k import Nearest, Request
from knnstore.kernels.visits import Block, Buckets, Visits
from knnstore.kernels.voronoi_search import Search, search_buckets
from knnstore.storage import View

LARGEST_APPROXIMATE_K = 1000

# `python -m tools.bench.rule` refits these. They decide a search's speed, and how well calibration's kinds of query
# stand for others.
RULE = Rule(
    pull=0.25,
    most_pull=0.55,
    steepest=4.0,
    crowding=0.2,
    centres_per_visit=64,
    own_reach=2.0,
    eligible_power=0.125,
    margin_power=4,
    harmless_error=1.4,
    chance_error=1.1,
)

_SCRATCH_BYTES = 16 << 20  # for one thread's queries
_MOST_VISITS = 1 << 20
_WARMING_PASSES = 2  # visits for each bucket, after which nearly all have been read


def _list_capacity(k: int) -> int:
    return (min(k, LARGEST_APPROXIMATE_K) // LANES + 2) * 4 * LANES


class VoronoiEngine(ApproximateEngine):
    least_effort = Effort(0.03, 0.25)
    cost_allowance = 1.0

    def __init__(self, view: View, family: Voronoi, contents: Contents, header: Header) -> None:
        summary, recent = contents
        codebook, self.rank = family.codebook, family.projection.rank
        order, logged = family.grouped(recent)
        self._recent, starts = family.pack(recent, order, logged["sizes"], np.arange(len(codebook)), summary["central"])
        radii = np.maximum(summary["radii"], logged["radii"])
        own, entries = (np.column_stack([summary[name], logged[name]]) for name in ("own", "sizes"))
        recent_addresses, is_central = self._recent.ctypes.data + starts[:-1], summary["central"][:, None]
        directories = {
            name: Block.from_columns(
                start=np.column_stack([_addresses(view, family, summary["sizes"], scattered), recent_addresses]),
                own=own,
                entries=entries,
                is_central=is_central,
            )
            for name, scattered in (("blocks_in_order", False), ("scattered_blocks", True))
        }
        buckets = Buckets(
            centres=codebook.centres,
            radii=aligned_copy(radii),
            # Recent rows are left out: far-flung ones would make the very buckets that hold them look distant.
            spreads=aligned_copy(summary["spreads"].astype(np.float32)),
            group_radii=aligned_copy(np.maximum.reduceat(radii + codebook.group_offsets, codebook.group_starts[:-1])),
        )
        super().__init__(search_buckets, ScratchPool(partial(_new_search, family, buckets, directories, header)))

    def successor(self, request: Request) -> Engine | None:
        return None if request.exact else flat_engine(request.rows.dim)

    def batch_size(self, k: int) -> int:
        return _SCRATCH_BYTES // (9 * self.rank + 9 * _list_capacity(largest_alike(k)) + 256)

    def cost(self, scratch: Search, request: Request) -> float:
        visits, entries, sketches = map(scratch.visits.current, ("made", "entries", "sketches"))
        rank, measured = self.rank, scratch.lists.current("measured")
        scans = costs.exact_scan(sketches, rank) if request.exact else costs.sign_scan(entries, sketches, rank)
        routing = costs.routing(scratch.current("searches"), visits, rank)
        routing += costs.exact_scan(scratch.current("centres_scored"), rank)
        return routing + scans + costs.reranking(measured, request.rows.dim)


def _new_search(
    family: Voronoi, buckets: Buckets, directories: dict[str, Any], header: Header, count: int, k: int
) -> Search:
    projection, rank, bucket_count = family.projection, family.projection.rank, len(family.codebook)
    projector, capacity = projection.new_projector(count), _list_capacity(k)
    most_visits = min(count * bucket_count, _MOST_VISITS) + bucket_count + 1
    forms = aligned((count, in_python(query_words)(rank)), np.int32)
    queries = Query.array(
        count,
        point=forms,
        code=Code.array(count, values=forms[:, rank:]),
        tables=forms[:, -rank:],
        listed_rows=aligned((count, capacity), np.int32),
        listed_bounds=aligned((count, capacity), np.float32),
        uppers=aligned((count, LANES + padded(min(k, LARGEST_APPROXIMATE_K) + 1)), np.float32),
    )
    visits = Visits(
        queries=queries,
        pairs=np.empty((most_visits, 2), np.int32),
        sorted_pairs=np.empty((most_visits, 2), np.int32),
        gaps=np.empty(most_visits, np.float32),
        sorted_gaps=np.empty(most_visits, np.float32),
        capacity=most_visits,
        key_starts=np.empty(2 * bucket_count + 1, np.int32),
    )
    rows, keys, ranks, ties = aligned((4, capacity + LANES), np.int32)
    lists = Shortlists(
        margins=Margins(),
        target=projector.target,
        nearest=Nearest(),
        capacity=capacity,
        sorting=RankSort(rows=rows, keys=keys.view(np.float32), ranks=ranks, ties=ties),
        indexed=header.indexed,
        dropped_agreement=projection.dropped_agreement,
    )
    shared = {"buckets": buckets.replaced(), "lists": lists, "visits": visits}
    exact_scan = ExactScan(
        **shared,
        probes=blocks.new_probes(MOST_PROBES, rank),
        visitors=np.empty(MOST_PROBES, np.int32),
        tile=aligned((family.words, LANES), np.int32),
        bounds=aligned(FIRST_ENTRIES + LANES, np.float32),
    )
    return Search(
        **shared,
        **directories,
        warming_visits=_WARMING_PASSES * bucket_count,
        rule=RULE,
        dropped_deviation=projection.dropped_deviation,
        projector=projector,
        router=family.codebook.new_router(count),
        exact_scan=exact_scan,
        sign_scan=_new_sign_scan(shared, rank),
        origin=aligned(rank, np.float32),
        long_rows=np.array(header.long_rows, np.int64),
        long_count=len(header.long_rows),
        lead_visit=np.empty(2, np.int32),
        lead_gap=np.empty(1, np.float32),
    )


def _new_sign_scan(shared: dict[str, Any], rank: int) -> SignScan:
    most = ENOUGH_SURVIVORS + PROBES_TOGETHER * PIECE
    visitors = Visitor.array(MOST_VISITORS, probe=blocks.new_probes(MOST_VISITORS, rank))
    return SignScan(
        **shared,
        survivors=Survivors(visitors=visitors, waiting=Survivor.array(most), passed=np.empty(most, np.int32)),
        ahead=Lookahead(buckets=shared["buckets"], streams=Stream.array(STREAMS)),
        signs=SignProbe.array(PROBES_TOGETHER, bounds=aligned((PROBES_TOGETHER, BOUNDS_APART), np.float32)),
        tables=aligned((PROBES_TOGETHER, rank), np.int32),
        masks=np.zeros((PROBES_TOGETHER * PIECE // MASKED + 1, 2), np.int64),
    )


def _addresses(view: View, family: Voronoi, sizes: np.ndarray, scattered: bool) -> np.ndarray:
    """Where each bucket's block starts. Kernels trust these, so they must agree with the checksummed sizes."""
    located, filled = locate(view, family.name, scattered), np.flatnonzero(sizes)
    lengths = blocks.HEADER.size + blocks.byte_lengths(sizes[filled], family.projection.rank)
    if not (np.array_equal(located.codes, filled) and np.array_equal(located.lengths, lengths)):
        raise DamagedError("the index's voronoi buckets are not those that it lists")
    addresses = np.zeros(len(sizes), np.int64)
    addresses[filled] = located.addresses + blocks.HEADER.size
    return addresses
