"""Ranks the rows of hyperplane buckets by their signatures.

A signature's bits compare sketch coordinates with thresholds. The query is *sure* of a bit if it is far from that
threshold. A row's score counts the bits in which it differs from the query, the sure ones three times, and so grows
with the distance.

A signature's head is so short that all rows' heads may stay in cache. Most rows are ruled out by how many sure bits of
it differ. Only for the others is the tail read, which is one cache line.
"""

import math

import numpy as np

from knnstore.kernels.distances import Rows, is_eligible
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    FloatLanes,
    at_most,
    bits_set,
    first_set,
    float_lanes,
    int_lanes,
    load,
    magnitude,
    store,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import Bytes, Floats, Ints, Longs, Shorts, Struct, as_shorts, prefetch

HEAD_WORDS, TAIL_WORDS = 2, 8
SIGNATURE_WORDS = HEAD_WORDS + TAIL_WORDS
SIGNATURE_BITS = 64 * SIGNATURE_WORDS
HEAD_SCORES, SCORES = 64 * HEAD_WORDS + 1, 3 * SIGNATURE_BITS + 1
PIECE = 256  # rows whose heads are scored at once
SPARE_SLOTS = 2 * LANES  # that are read past the last

_ROWS_AHEAD = 16
_UNROLLED = 8
_MASKED = 4 * LANES  # rows in one mask
_SURE = 0.8  # times the query's mean distance from the thresholds
_VARIANCE = 2.0  # of a score, over the score
_HEAD_VARIANCE = 3.0  # of a head's score, less the score
_HEAD_DEVIATIONS = 0.5  # more for heads: the k-th best of so many rough scores is mostly luck
_LAST_STAMP = 255
_ROW = 0xFFFFFFFF


class Signed(Struct):
    """The signatures of consecutive rows."""

    first_row: int
    count: int
    heads: Longs
    tails: Longs


class Tally(Struct):
    """Follows the k-th lowest of some small numbers, or the highest while they are fewer."""

    counts: Ints
    size: int
    kth: int
    within: int  # how many are at most that


class Ranking(Struct):
    """One query, and the rows that it has scored."""

    thresholds: Floats
    signature: Longs
    sure: Longs
    k: int
    deviations: float
    stamps: Bytes  # one for each row: `stamp` if this query has listed it
    stamp_count: int
    stamp: int
    head_scores: Ints  # of a piece
    waiting: Ints  # rows, counted from the first signed one, whose tails are loading
    listed: Longs  # rows, with their scores in the high half
    listed_count: int
    best_heads: Tally
    best: Tally
    scored: int  # over a call, for the model of its cost


@inline
def _sign(point: Floats, rank: int, thresholds: Floats, signature: Shorts) -> None:
    """Bit i says whether coordinate `i % rank` is at most threshold i."""
    for bit in range(0, SIGNATURE_BITS, LANES):
        signature[bit // LANES] = at_most(load(point + bit % rank), load(thresholds + bit))


@kernel
def sign_points(points: Floats, rank: int, thresholds: Floats, count: int, signatures: Shorts) -> None:
    for place in range(count):
        _sign(points + place * rank, rank, thresholds, signatures + place * (SIGNATURE_BITS // LANES))


@inline
def _gaps(point: Floats, rank: int, thresholds: Floats, bit: int) -> FloatLanes:
    return magnitude(load(point + bit % rank) - load(thresholds + bit))


@routine
def _reset(tally: Tally) -> None:
    counts, tally.kth, tally.within = tally.counts, 0, 0
    for number in range(tally.size):
        counts[number] = 0


@inline
def _count(tally: Tally, number: int, k: int) -> None:
    if number <= tally.kth or tally.within < k:
        counts, kth, within = tally.counts, max(tally.kth, number), tally.within + 1
        counts[number] += 1
        while within - counts[kth] >= k:
            within, kth = within - counts[kth], kth - 1
        tally.kth, tally.within = kth, within


@routine
def start_ranking(ranking: Ranking, point: Floats, rank: int, k: int, deviations: float) -> None:
    thresholds, stamps, gaps = ranking.thresholds, ranking.stamps, float_lanes(0)
    _sign(point, rank, thresholds, as_shorts(ranking.signature))
    for bit in range(0, SIGNATURE_BITS, LANES):
        gaps += _gaps(point, rank, thresholds, bit)
    sure_gap = _SURE * total(gaps) / SIGNATURE_BITS
    for bit in range(0, SIGNATURE_BITS, LANES):
        as_shorts(ranking.sure)[bit // LANES] = at_most(sure_gap, _gaps(point, rank, thresholds, bit))
    ranking.k, ranking.deviations, ranking.listed_count = k, deviations, 0
    _reset(ranking.best_heads)
    _reset(ranking.best)
    if ranking.stamp == _LAST_STAMP:
        ranking.stamp = 0
        for row in range(ranking.stamp_count):
            stamps[row] = 0
    ranking.stamp += 1


@inline
def likely_limit(ranking: Ranking) -> int:
    """The highest score of a row that may be among the nearest."""
    return int(min(ranking.best.kth + ranking.deviations * math.sqrt(_VARIANCE * ranking.best.kth), SCORES))


@inline
def _head_limit(ranking: Ranking) -> float:
    kth = ranking.best_heads.kth if ranking.best_heads.within >= ranking.k else HEAD_SCORES
    return kth + (ranking.deviations + _HEAD_DEVIATIONS) * math.sqrt(kth + _HEAD_VARIANCE)


@inline
def _differing(ranking: Ranking, start: int, other: Longs, words: int) -> tuple[int, int]:
    """How many bits of these words differ from the query's, and how many sure ones."""
    signature, sure, differing, surely = ranking.signature + start, ranking.sure + start, 0, 0
    for word in range(words):
        bits = signature[word] ^ other[word]
        differing, surely = differing + bits_set(bits), surely + bits_set(bits & sure[word])
    return differing, surely


@routine
def _list_waiting(ranking: Ranking, rows: Rows, signed: Signed, count: int) -> None:
    stamps, stamp, listed, listed_count = ranking.stamps, ranking.stamp, ranking.listed, ranking.listed_count
    for place in range(count):
        slot = ranking.waiting[place]
        row = signed.first_row + slot
        if stamps[row] != stamp and is_eligible(rows, row):
            in_head, head_score = _differing(ranking, 0, signed.heads + slot * HEAD_WORDS, HEAD_WORDS)
            in_tail, surely = _differing(ranking, HEAD_WORDS, signed.tails + slot * TAIL_WORDS, TAIL_WORDS)
            score = in_head + in_tail + 2 * (head_score + surely)
            stamps[row], listed[listed_count], listed_count = stamp, score << 32 | row, listed_count + 1
            _count(ranking.best_heads, head_score, ranking.k)
            _count(ranking.best, score, ranking.k)
    ranking.listed_count = listed_count
    ranking.scored += count


@routine
def _score_heads(ranking: Ranking, heads: Longs, slots: Ints, count: int) -> None:
    """The loop that takes most of a search's time. It has no branch, and keeps the query in registers."""
    signature, sure, scores = ranking.signature, ranking.sure, ranking.head_scores
    first, second, first_sure, second_sure = signature[0], signature[1], sure[0], sure[1]
    for start in range(0, count, _UNROLLED):
        for step in range(_UNROLLED):
            prefetch(heads + np.uint32(slots[start + step + _ROWS_AHEAD]))
            head = heads + np.uint32(slots[start + step])
            scores[start + step] = bits_set((head[0] ^ first) & first_sure) + bits_set((head[1] ^ second) & second_sure)


@routine
def _sift_heads(ranking: Ranking, signed: Signed, slots: Ints, count: int) -> int:
    """Have the rows whose heads pass wait, while their tails load. Returns how many do."""
    scores, waiting, tails, passed = ranking.head_scores, ranking.waiting, signed.tails, 0
    stamps, limit = ranking.stamps + signed.first_row, float_lanes(_head_limit(ranking))
    for start in range(0, count, _MASKED):
        mask = 0
        for lane in range(0, _MASKED, LANES):
            mask |= at_most(to_floats(load(scores + (start + lane))), limit) << lane
        mask &= (2 << min(count - start, _MASKED) - 1) - 1
        while mask:
            slot, mask = (slots[start + first_set(mask)] & _ROW) // HEAD_WORDS, mask & mask - 1
            prefetch(tails + slot * TAIL_WORDS)
            prefetch(stamps + slot)
            waiting[passed], passed = slot, passed + 1
    return passed


@inline
def rank_rows(ranking: Ranking, rows: Rows, signed: Signed, slots: Ints, count: int) -> None:
    """List the eligible rows whose heads do not rule them out. `slots` say at which word each head starts."""
    store(slots + count, int_lanes(0))
    start = waiting = 0
    while start < count:
        # The limit falls quickly at first, so the first pieces are short.
        size = min(count - start, _MASKED if ranking.listed_count < _MASKED else PIECE)
        _score_heads(ranking, signed.heads, slots + start, size)
        _list_waiting(ranking, rows, signed, waiting)
        start, waiting = start + size, _sift_heads(ranking, signed, slots + start, size)
    _list_waiting(ranking, rows, signed, waiting)


@routine
def take_best(ranking: Ranking, limit: int, most: int, taken: Longs) -> int:
    """Move up to `most` rows with scores within the limit from the list into `taken`. Returns how many."""
    listed, end, count = ranking.listed, ranking.listed_count, 0
    for place in range(end - 1, -1, -1):
        if listed[place] >> 32 <= limit and count < most:
            taken[count], count, end = listed[place] & _ROW, count + 1, end - 1
            listed[place] = listed[end]
    ranking.listed_count = end
    return count
