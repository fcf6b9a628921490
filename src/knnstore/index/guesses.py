"""Exact search for a large k. A guess at the last distance saves it from keeping rows only to lose them again."""

import math
from functools import partial

import numpy as np

from knnstore.index import costs
from knnstore.index.engine import Engine
from knnstore.index.flat import flat_engine
from knnstore.index.scratch import ScratchPool
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT, Request

_GUESS_FROM = 512  # neighbours
_ROWS_PER_SAMPLED = 32
_DEVIATIONS = 3.0


class _Guessing(Engine):
    """A query whose guess was too low comes out short, and goes to `engine` again without one."""

    def __init__(self, engine: Engine, cost: float) -> None:
        super().__init__(partial(_search, engine, cost), ScratchPool(lambda count, k: None))
        self._engine = engine

    def successor(self, request: Request) -> Engine:
        return self._engine

    def batch_size(self, k: int) -> int:
        return self._engine.batch_size(k)


def guessing(engine: Engine, request: Request, cost: float) -> Engine:
    """An engine with the same answers, and the same one where a guess would not pay. `cost` is that of one query."""
    rows = request.rows
    is_cheap = 2 * costs.reranking(rows.eligible / _ROWS_PER_SAMPLED, rows.dim) < cost
    is_open = request.radius == math.inf and request.rho == 1
    return _Guessing(engine, cost) if _GUESS_FROM <= request.k < rows.eligible / 2 and is_cheap and is_open else engine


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
    if costs.batched_scan(rows.eligible, rows.dim, request.k, count) < cost and count > 1:
        engine = flat
    nearest = np.empty((count, sample.k), np.int64), np.empty((count, sample.k))
    if (outcome := flat.search(sample, queries, *nearest)) >= 0:
        return outcome
    room = max(2 * sample.k * _ROWS_PER_SAMPLED - request.k, request.k)  # for all rows within the guess
    guessed = request.replaced(k=room, guesses=nearest[1][:, -1].copy(), has_guesses=True)
    nearest = np.empty((count, room), np.int64), np.empty((count, room))
    engine.search(guessed, queries, *nearest)
    found[...], distances[...] = (part[:, : request.k] for part in nearest)
    return SHORT if (found[..., -1] == NO_ROW).any() else COMPLETE


def _sample_of(request: Request) -> Request:
    """A search of few rows, whose last neighbour is very likely a little beyond the request's."""
    rows, count = request.rows, request.listed_count or request.rows.count
    drawn = np.sort(np.random.default_rng(0).integers(count, size=count // _ROWS_PER_SAMPLED))
    if request.listed_count:
        drawn = request.listed[drawn]
    elif rows.mask_length:
        drawn = drawn[(drawn >= rows.mask_length) | (rows.mask.take(drawn, mode="clip") != 0)]
    expected = request.k / _ROWS_PER_SAMPLED
    k = math.ceil(expected + _DEVIATIONS * math.sqrt(expected))
    return request.replaced(k=k, listed=drawn, listed_count=len(drawn))
