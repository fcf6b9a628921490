"""Where the buckets lie, and which queries wait to visit them. A bucket is loaded once, however many queries do."""

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.memory import CACHE_LINE, Floats, Ints, Struct, as_bytes, prefetch_span
from knnstore.kernels.router import Centres
from knnstore.kernels.shortlist import Query

BLOCKS_PER_BUCKET = 2  # the one in the index file, and one of recent rows in memory

_VISITS_AHEAD = 6


class Block(Struct):
    """Laid out as `signs` says. Its own points come first, then those for which it is the second bucket."""

    start: Ints
    own: int
    entries: int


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
    sorted_pairs: Ints
    count: int
    capacity: int
    bucket_starts: Ints
    made: int  # these three are summed over a call, for the model of its cost
    entries: int
    sketches: int


@inline
def block_of(buckets: Buckets, bucket: int, part: int) -> Block:
    return buckets.blocks + (bucket * BLOCKS_PER_BUCKET + part)


@inline
def centre_of(buckets: Buckets, bucket: int) -> Floats:
    return buckets.centres.points + bucket * buckets.centres.rank


@inline
def prefetch_visitors(visits: Visits, pairs: Ints, known: int, rank: int) -> None:
    """In a batch, start loading the queries of the visits after `pairs`, of which `known` are left."""
    if known > _VISITS_AHEAD and pairs[2 * _VISITS_AHEAD + 1] != pairs[1]:
        prefetch_span(as_bytes(visits.queries + pairs[2 * _VISITS_AHEAD + 1]), 2 * CACHE_LINE)
        prefetch_span(as_bytes((visits.queries + pairs[_VISITS_AHEAD + 1]).point), 4 * rank)


@routine
def sorted_by_bucket(visits: Visits, count: int, bucket_count: int) -> Ints:
    starts, pairs = visits.bucket_starts, visits.pairs
    for bucket in range(bucket_count + 1):
        starts[bucket] = 0
    for place in range(count):
        starts[pairs[2 * place] + 1] += 1
    for bucket in range(bucket_count):
        starts[bucket + 1] += starts[bucket]
    for place in range(count):
        bucket = pairs[2 * place]
        slot = starts[bucket]
        visits.sorted_pairs[2 * slot], visits.sorted_pairs[2 * slot + 1] = bucket, pairs[2 * place + 1]
        starts[bucket] += 1
    return visits.sorted_pairs
