"""Exact search for a large k. A guess at the last distance saves it from keeping rows only to lose them again."""

import math
from functools import lru_cache, partial

import numpy as np

from knnstore.index import costs
from knnstore.index.engine import Engine
from knnstore.index.flat import flat_engine
from knnstore.index.scratch import ScratchPool
from knnstore.kernels.distances import Rows
from knnstore.kernels.radix_sort import DIGITS, RadixSort, sort_heaps
from knnstore.kernels.top_k import NO_ROW, Nearest, Request

_GUESS_FROM = 512  # neighbours
_ROWS_PER_SAMPLED = 32
_DEVIATIONS = 3.0
_MOST_MARKS = 1 << 24  # bytes


def guess_pays(rows: Rows, k: int, rho: float, radius: float, cost: float) -> bool:
    """`cost` is that of one query without a guess."""
    is_large = _GUESS_FROM <= k < rows.eligible / 2 and radius == math.inf and rho == 1
    return is_large and 2 * costs.reranking(rows.eligible / _ROWS_PER_SAMPLED, rows.dim) < cost


class Guessing(Engine):
    """Has the answers of `engine`, a flat scan or a search by bounds. A query whose guess was too low goes there."""

    def __init__(self, engine: Engine, cost: float) -> None:
        super().__init__(partial(_search, engine, cost), ScratchPool(lambda count, k: None))
        self._engine = engine

    def successor(self, request: Request) -> Engine:
        return self._engine

    def batch_size(self, k: int) -> int:
        return self._engine.batch_size(k)


def _search(
    engine: Engine,
    cost: float,
    _: None,
    request: Request,
    queries: np.ndarray,
    count: int,
    found: np.ndarray,
    distances: np.ndarray,
) -> int:
    rows, sample, flat = request.rows, _sample_of(request), flat_engine(request.rows.dim)
    queries = queries.reshape(count, -1)
    nearest = np.empty((count, sample.k), np.int64), np.empty((count, sample.k))
    if (outcome := flat.search(sample, queries, *nearest)) >= 0:
        return outcome
    room = max(2 * sample.k * _ROWS_PER_SAMPLED - request.k, request.k)  # for all rows within the guess
    guessed = request.replaced(k=room, guesses=nearest[1][:, -1].copy(), has_guesses=True)
    nearest = np.empty((count, room), np.int64), np.empty((count, room))
    if engine is flat or (count > 1 and costs.batched_scan(rows.eligible, rows.dim, request.k, count) < cost):
        flat.search(guessed, queries, *nearest)
    else:
        step = _MOST_MARKS // rows.count + 1
        for part in (slice(start, start + step) for start in range(0, count, step)):
            some = guessed.replaced(guesses=guessed.guesses[part])
            _mark_and_measure(engine, some, queries[part], nearest[0][part], nearest[1][part])
    return sort_heaps(_new_sort(room), request, *nearest, count, found, distances)


def _new_sort(room: int) -> RadixSort:
    words, rows = np.empty((2, room), np.int64)
    starts = np.empty(DIGITS, np.int32)
    return RadixSort(heap=Nearest(), room=room, words=words, rows=rows, distances=np.empty(room), starts=starts)


def _mark_and_measure(
    engine: Engine, request: Request, queries: np.ndarray, found: np.ndarray, distances: np.ndarray
) -> None:
    """So many rows are quicker to measure in their stored order than bucket by bucket."""
    marks = np.zeros((len(queries), request.rows.count), bool)
    request = request.replaced(marks=marks, has_marks=True)
    engine.search(request, queries, found, distances)
    for own, rows in zip(marks, found, strict=True):
        if rows[0] != NO_ROW:  # it has measured rows that are in no bucket
            own[rows[rows != NO_ROW]] = True
    flat_engine(request.rows.dim).search(request, queries, found, distances)


@lru_cache(maxsize=1)
def _drawn_from(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(count, size=count // _ROWS_PER_SAMPLED))


def _sample_of(request: Request) -> Request:
    """A search of few rows, whose last neighbour is very likely a little beyond the request's."""
    rows, count = request.rows, request.listed_count or request.rows.count
    drawn = _drawn_from(count)
    if request.listed_count:
        drawn = request.listed[drawn]
    elif rows.mask_length:
        drawn = drawn[(drawn >= rows.mask_length) | (rows.mask.take(drawn, mode="clip") != 0)]
    expected = request.k / _ROWS_PER_SAMPLED
    k = math.ceil(expected + _DEVIATIONS * math.sqrt(expected))
    return request.replaced(k=k, listed=drawn, listed_count=len(drawn))
