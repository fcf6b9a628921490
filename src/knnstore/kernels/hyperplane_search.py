"""A search of hyperplane tables.

Buckets are probed in rounds, and their rows are ranked by signature. After each round the best rows are measured. They
show how far the k-th neighbour is at most, and from that follows the chance that such a point falls into any one
bucket. Probing goes on until the chance that it escapes all the probed buckets is at most exp(-reach). Then the rows
whose scores are within `deviations` errors of the k-th best are measured.
"""

import math

import numpy as np

from knnstore.kernels.distances import Rows, rows_ahead, set_target, target_row, vector_of
from knnstore.kernels.flat_scan import offer_listed, offer_range
from knnstore.kernels.hyperplane_probes import Probes, add_probes, set_spread, start_probes
from knnstore.kernels.hyperplane_ranking import (
    HEAD_WORDS,
    Ranking,
    Signed,
    likely_limit,
    rank_rows,
    start_ranking,
    take_best,
)
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.memory import (
    Bytes,
    Doubles,
    Floats,
    Ints,
    Longs,
    Struct,
    as_bytes,
    prefetch,
    prefetch_span,
)
from knnstore.kernels.projector import Projector, centre, rotate, take_target
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT, Nearest, Request, clear, sort, use_results
from knnstore.values.metrics import COSINE, SQEUCLIDEAN

PROBE_COST = 48  # looking a bucket up takes as long as ranking this many rows

_CODE_MIXER, _TABLE_MIXER = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_GROWTH = 3  # of the number of probes, from round to round
_HOPELESS_ROWS, _HOPELESS_ROWS_PER_K = 1024, 64  # a query is given up if so many show none within a right angle
_BLOCKS_AHEAD, _BYTES_AHEAD = 4, 1024
_MARGIN_ERROR = 2e-5  # that of 16-bit planes, as a share of a query's length, for each root of a dimension
_MOST_WIDENING = 512.0


class Members(Struct):
    table: int
    code: int
    rows: Ints
    size: int


class BucketTable(Struct):
    """A hash table of buckets. Each lies in its `home_slot` or after it, with no empty one between."""

    buckets: Members
    homes: int
    signed: Signed  # of their rows


class Probing(Struct):
    """The tables, and one thread's scratch."""

    stored: BucketTable
    recent: BucketTable
    projector: Projector
    other: Projector  # for the k-th best row
    point: Floats
    probes: Probes
    ranking: Ranking
    nearest: Nearest
    leads: int  # the probes of the first round
    most_rows: int  # a query that would have to rank more is left unanswered,
    most_measured: int  # or to measure this many
    spent: int  # rows' worth of work on the present query,
    ranked: int  # and, like the next, on the whole call
    measured: int
    blocks: Longs  # of a round, as places in a table
    slots: Ints  # of their rows' heads
    taken: Longs  # rows to measure


@inline
def home_slot(table: int, code: int, homes: int) -> int:
    """For arrays too."""
    return ((code + table * _TABLE_MIXER) * _CODE_MIXER >> 33 & 0x7FFFFFFF) * homes >> 31


@routine
def _find_blocks(probing: Probing, held: BucketTable, first: int) -> int:
    """List the blocks of the probes from `first` on. Returns how many there are."""
    made, buckets, count = probing.probes.made, held.buckets, 0
    for place in range(first, probing.probes.count):
        prefetch(as_bytes(buckets + home_slot((made + place).table, (made + place).code, held.homes)))
    for place in range(first, probing.probes.count):
        table, code = (made + place).table, (made + place).code
        slot = home_slot(table, code, held.homes)
        while (buckets + slot).size and ((buckets + slot).code != code or (buckets + slot).table != table):
            slot += 1
        if (buckets + slot).size:
            prefetch((buckets + slot).rows)
            probing.blocks[count], count = slot, count + 1
            probing.spent += (buckets + slot).size
    return count


@inline
def _copy_slots(block: Members, first_row: int, last: int, slots: Ints) -> int:
    """A damaged block must not send us outside the files."""
    members, first, most = block.rows, np.int32(first_row), np.uint32(last)
    for place in range(block.size):
        slots[place] = min(np.uint32(members[place] - first), most) * HEAD_WORDS
    return block.size


@routine
def _rank_buckets(probing: Probing, rows: Rows, held: BucketTable, first: int) -> None:
    """The rows of the probes from `first` on, unless they are too many."""
    count, slots, filled = _find_blocks(probing, held, first), probing.slots, 0
    first_row, last = held.signed.first_row, held.signed.count - 1
    if probing.spent > probing.most_rows:
        return
    for place in range(-_BLOCKS_AHEAD, count):
        if place + _BLOCKS_AHEAD < count:
            later = held.buckets + probing.blocks[place + _BLOCKS_AHEAD]
            prefetch_span(as_bytes(later.rows), min(4 * later.size + 63, _BYTES_AHEAD))
        if place >= 0:
            filled += _copy_slots(held.buckets + probing.blocks[place], first_row, last, slots + filled)
    rank_rows(probing.ranking, rows, held.signed, slots, filled)


@routine
def _measure(probing: Probing, rows: Rows, count: int) -> None:
    for place in range(min(rows_ahead(rows), count)):
        prefetch_span(vector_of(rows, probing.taken[place]), min(rows.row_bytes, _BYTES_AHEAD))
    offer_listed(rows, probing.projector.target, probing.nearest, probing.taken, 0, count)
    probing.measured += count


@routine
def _margin_spread(probing: Probing, rows: Rows, length: float) -> tuple[float, float]:
    """How far the k-th best row's margin to a plane strays from the query's: its length times their angle's tangent.

    Also a factor on a signature's error, which grows as the query lies farther out than the rows it was made for.
    `length` is the query's from the rows' mean.
    """
    distance, row, widening = probing.nearest.distances[0], probing.nearest.rows[0], 1.0
    if row == NO_ROW:
        return math.inf, widening
    rounding, cosine, squared = _MARGIN_ERROR**2 * rows.dim * length * length, 1.0 - distance, 0.0
    if rows.metric == COSINE:
        length = 1.0
    else:  # as seen from the rows' mean, near which the planes pass
        target_row(rows, probing.other.target, row)
        length, other = length + 1e-150, centre(rows, probing.other, False) + 1e-150
        squared = distance if rows.metric == SQEUCLIDEAN else distance * distance
        cosine = 1.0 - (squared - (length - other) ** 2) / (2.0 * length * other)
        widening = min(max(length / other, 1.0) ** 2, _MOST_WIDENING)
    if not cosine > 0.0:
        return math.inf, widening
    # Near the mean, angles say little, because the planes miss it a little. The distance itself is a floor.
    squared = max(length * length * (1.0 / (cosine * cosine) - 1.0), squared) + rounding
    return math.sqrt(squared) * probing.projector.space.unit, widening


@routine
def _probe_within_reach(probing: Probing, request: Request, length: float) -> bool:
    """Returns False if that takes too many rows."""
    rows, probes, ranking, allowed = request.rows, probing.probes, probing.ranking, math.exp(-request.reach)
    hopeless, end = (_HOPELESS_ROWS + _HOPELESS_ROWS_PER_K * request.k) * rows.count // rows.eligible, probing.leads
    while True:
        first = probes.count
        add_probes(probes, min(end, probing.most_rows // PROBE_COST + 1), allowed)
        probing.spent += PROBE_COST * (probes.count - first)
        _rank_buckets(probing, rows, probing.stored, first)
        if probing.recent.signed.count:
            _rank_buckets(probing, rows, probing.recent, first)
        if probing.spent > probing.most_rows:
            return False
        if probes.escape <= allowed:
            return True
        _measure(probing, rows, take_best(ranking, ranking.best.kth, 2 * request.k, probing.taken))
        spread, widening = _margin_spread(probing, rows, length)
        if spread == math.inf and probing.spent >= hopeless:
            return False
        ranking.deviations, end = request.deviations * widening, _GROWTH * end
        set_spread(probes, spread)


@inline
def _search(probing: Probing, request: Request, length: float) -> None:
    rows, ranking, nearest = request.rows, probing.ranking, probing.nearest
    start_probes(probing.probes)
    start_ranking(ranking, probing.point, probing.projector.space.rank, request.k, request.deviations)
    clear(nearest, math.inf)
    probing.spent, count = 0, probing.most_measured
    if _probe_within_reach(probing, request, length) and ranking.best.within >= request.k:
        count = take_best(ranking, likely_limit(ranking), probing.most_measured, probing.taken)
    if count < probing.most_measured:
        _measure(probing, rows, count)
        signed = probing.recent.signed
        offer_range(rows, probing.projector.target, nearest, signed.first_row + signed.count, rows.count)
    else:
        clear(nearest, math.inf)
    probing.ranked += min(probing.spent, probing.most_rows)


@kernel
def search_tables(
    probing: Probing, request: Request, vectors: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    """A query that probing cannot serve is left SHORT."""
    rows, projector, outcome = request.rows, probing.projector, COMPLETE
    probing.ranked = probing.measured = probing.ranking.scored = 0
    for query in range(count):
        if not set_target(rows, projector.target, vectors + query * rows.query_bytes):
            return query
        length = take_target(rows, projector, True, 0)
        rotate(projector, 1, probing.point, 0)
        use_results(probing.nearest, found, distances, request.k, query)
        _search(probing, request, length)
        if not sort(rows, probing.nearest):
            outcome = SHORT
    return outcome
