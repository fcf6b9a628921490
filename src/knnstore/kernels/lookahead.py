"""Loads the signs of the next few buckets while the present ones are scanned.

It takes a line of each in turn: memory serves several distant streams faster than it does one.
"""

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import LANES
from knnstore.kernels.language.memory import CACHE_LINE, Bytes, Floats, Ints, Struct, as_bytes, prefetch, prefetch_span
from knnstore.kernels.signs import sign_tile_words
from knnstore.kernels.top_k import Request
from knnstore.kernels.visits import Block, Buckets, block_of, centre_of, entries_for

STREAMS = 6

_MOST_BYTES = 32 << 10  # of one block; the processor reads on from there by itself
_RECENT_BYTES = 512


class Stream(Struct):
    start: Bytes
    last: int  # offset


class Lookahead(Struct):
    """Visits are taken in groups, each to STREAMS buckets."""

    buckets: Buckets
    streams: Stream
    offset: int  # how far each stream has been loaded
    length: int  # of the longest
    pace: int  # bytes of each stream for one tile scanned
    scanning_until: int  # the end of the group that is scanned,
    loading_until: int  # and of the one that is loaded
    tiles: int  # that the latter will scan


@inline
def _signs_of(block: Block, entries: int, rank: int, request: Request) -> tuple[Bytes, int, int]:
    """Where they start, their bytes with those of the rows if a filter needs them, and how many tiles they are."""
    tiles, words = entries + LANES - 1 >> 4, sign_tile_words(rank) + LANES * (request.rows.mask_length > 0)
    return as_bytes(block.start), min(4 * tiles * words, _MOST_BYTES), tiles


@inline
def _load_beside(buckets: Buckets, request: Request, bucket: int) -> None:
    """What a visit reads apart from the stored block."""
    if not block_of(buckets, bucket, 0).is_central:
        prefetch_span(as_bytes(centre_of(buckets, bucket)), 4 * buckets.centres.rank)
    recent = block_of(buckets, bucket, 1)
    start, size, _ = _signs_of(recent, recent.entries, buckets.centres.rank, request)
    prefetch_span(start, min(size, _RECENT_BYTES))


@routine
def load_bucket(ahead: Lookahead, request: Request, bucket: int) -> None:
    """For a bucket that is scanned at once, by itself."""
    _load_beside(ahead.buckets, request, bucket)
    block = block_of(ahead.buckets, bucket, 0)
    start, size, _ = _signs_of(block, block.entries, ahead.buckets.centres.rank, request)
    prefetch_span(start, size)


@inline
def _load(ahead: Lookahead, end: int) -> None:
    streams, offset = ahead.streams, ahead.offset
    while offset < end:
        for place in range(STREAMS):
            prefetch((streams + place).start + min(offset, (streams + place).last))
        offset += CACHE_LINE
    ahead.offset = offset


@inline
def load_more(ahead: Lookahead, visitors: int) -> None:
    """A scan calls this for each tile."""
    if ahead.offset < ahead.length:
        _load(ahead, ahead.offset + visitors * ahead.pace)


@routine
def _next_group(ahead: Lookahead, request: Request, pairs: Ints, gaps: Floats, count: int) -> None:
    _load(ahead, ahead.length)
    buckets, visit, scanned_tiles = ahead.buckets, ahead.loading_until, ahead.tiles
    ahead.scanning_until, ahead.offset, ahead.length, ahead.tiles = visit, 0, 0, 0
    for place in range(STREAMS):
        stream = ahead.streams + place
        stream.start, stream.last = as_bytes(pairs), 0
        if visit < count:
            bucket, first = pairs[2 * visit], visit
            while visit < count and pairs[2 * visit] == bucket:
                visit += 1
            block = block_of(buckets, bucket, 0)
            entries = entries_for(block, gaps[first])  # the first visit reads the most
            stream.start, size, tiles = _signs_of(block, entries, buckets.centres.rank, request)
            stream.last, ahead.length = max(size - 1, 0), max(ahead.length, size)
            ahead.tiles += tiles * (visit - first)
            _load_beside(buckets, request, bucket)
    for later in range(visit, min(visit + STREAMS, count)):
        prefetch(as_bytes(block_of(buckets, pairs[2 * later], 0)))
    ahead.loading_until, ahead.pace = visit, int(ahead.length / (scanned_tiles + 1)) + 1


@inline
def keep_ahead(ahead: Lookahead, request: Request, pairs: Ints, gaps: Floats, visit: int, count: int) -> None:
    """A scan calls this before each of `count` visits, which are in order of bucket."""
    if visit == 0:
        ahead.scanning_until = ahead.loading_until = ahead.length = 0
    while ahead.scanning_until <= visit:
        _next_group(ahead, request, pairs, gaps, count)
