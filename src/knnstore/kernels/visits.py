"""Where the buckets lie, and which queries wait to visit them. A bucket is loaded once, however many queries do."""

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.memory import CACHE_LINE, Float, Floats, Ints, Struct, as_bytes, prefetch, prefetch_span
from knnstore.kernels.router import Centres
from knnstore.kernels.shortlist import Query, Shortlists
from knnstore.kernels.sketches import Probe, set_code, set_probe

BLOCKS_PER_BUCKET = 2  # the one in the index file, and one of recent rows in memory

_VISITS_AHEAD = 14


class Block(Struct):
    """Laid out as `signs` says. Its own points come first, then those for which it is the second bucket."""

    start: Ints
    own: int
    entries: int
    is_central: bool  # its biases take in its centre, as `sketches` says; a bucket's blocks agree in this


class Buckets(Struct):
    centres: Centres
    blocks: Block
    radii: Floats  # the farthest that a bucket's own points lie from its centre
    group_radii: Floats
    spreads: Floats  # the mean squared distance of a bucket's own points from its centre


class Visits(Struct):
    """Pairs of a bucket and a query."""

    queries: Query
    pairs: Ints
    gaps: Floats  # of approximate visits: the squared distance from the centre, negated to read only own points
    sorted_pairs: Ints
    sorted_gaps: Floats
    count: int
    capacity: int
    key_starts: Ints
    made: int  # these three are summed over a call, for the model of its cost
    entries: int
    sketches: int


@inline
def block_of(buckets: Buckets, bucket: int, part: int) -> Block:
    return buckets.blocks + (bucket * BLOCKS_PER_BUCKET + part)


@inline
def entries_for(block: Block, gap: Float) -> int:
    return block.own if gap < 0 else block.entries


@inline
def centre_of(buckets: Buckets, bucket: int) -> Floats:
    return buckets.centres.points + bucket * buckets.centres.rank


@routine
def _set_own_code(lists: Shortlists, query: Query, probe: Probe, centre: Floats, rank: int) -> float:
    return set_code(probe.own_code, query.point, centre, rank, lists.margins)


@inline
def probe_for(
    lists: Shortlists, query: Query, probe: Probe, buckets: Buckets, bucket: int, rank: int, gap: float
) -> None:
    """`gap` is the squared distance to the centre, which only a central bucket needs."""
    if block_of(buckets, bucket, 0).is_central:
        code, offset_squared = query.code, gap
    else:
        code, offset_squared = probe.own_code, _set_own_code(lists, query, probe, centre_of(buckets, bucket), rank)
    set_probe(probe, code, offset_squared, lists.margins, query.reach_squared)
    probe.base += query.dropped_energy
    probe.error_gain *= query.margin_factor
    probe.dropped_gain = -lists.margins.dropped * query.dropped_length


@inline
def prefetch_visitors(visits: Visits, pairs: Ints, known: int, start: int, size: int) -> None:
    """In a batch, start loading the queries of the visits after `pairs`, of which `known` are left.

    A query's code and tables follow its point, and `size` bytes of these are needed, from `start`.
    """
    if known > _VISITS_AHEAD and pairs[2 * _VISITS_AHEAD + 1] != pairs[1]:
        prefetch_span(as_bytes(visits.queries + pairs[2 * _VISITS_AHEAD + 1]), 3 * CACHE_LINE)
        query = visits.queries + pairs[_VISITS_AHEAD + 1]
        prefetch(as_bytes(query.code))
        prefetch_span(as_bytes(query.point) + start, size)


@inline
def _sort_key(visits: Visits, place: int) -> int:
    return 2 * visits.pairs[2 * place] + (visits.gaps[place] < 0)


@routine
def sort_visits(visits: Visits, count: int, bucket_count: int) -> None:
    """By bucket, then those that read equally much of it together, and otherwise in the order given."""
    starts, pairs = visits.key_starts, visits.pairs
    for key in range(2 * bucket_count + 1):
        starts[key] = 0
    for place in range(count):
        starts[_sort_key(visits, place) + 1] += 1
    for key in range(2 * bucket_count):
        starts[key + 1] += starts[key]
    for place in range(count):
        key = _sort_key(visits, place)
        slot = starts[key]
        visits.sorted_pairs[2 * slot], visits.sorted_pairs[2 * slot + 1] = pairs[2 * place], pairs[2 * place + 1]
        visits.sorted_gaps[slot] = visits.gaps[place]
        starts[key] += 1
