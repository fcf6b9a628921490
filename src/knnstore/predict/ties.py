"""Points at the same distance: finding all that tie with the k-th, and sharing their weight evenly."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from knnstore.predict.sample import fingerprints
from knnstore.values.ragged import Ragged

# From queries (n, dim) and k to what was found (n, k[, width]) and its distances (n, k). k shrinks if points run out.
Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]

# Rounding, which can depend on the order of the rows, must not tell equal distances or equal votes apart.
TOLERANCE = 1e-9
RESULTS_AT_ONCE = 1 << 19
_WIDENING = 8


class Piece(NamedTuple):
    """Neighbours for the queries at `places`. Equal queries share a row of `found`, and `owners` says which."""

    places: np.ndarray
    owners: np.ndarray
    found: np.ndarray
    distances: np.ndarray

    def asked(self, queries: np.ndarray) -> np.ndarray:
        """The query of each row of `found`."""
        askers = np.empty(len(self.found), np.intp)
        askers[self.owners] = self.places
        return queries[askers]


def are_tied(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second) <= TOLERANCE * np.abs(first)


def with_ties(search: Search, queries: np.ndarray, k: int) -> Iterator[Piece]:
    """Each query's k nearest, then all that tie with the k-th, then perhaps others. There is at least one piece.

    Past the first search, a piece has at most RESULTS_AT_ONCE results, or those of one distinct query.
    """
    found, distances = search(queries, k + 1)
    is_open = _may_tie_further(distances, k, k + 1)
    if not is_open.any():
        everyone = np.arange(len(distances))
        yield Piece(everyone, everyone, found[:, :k], distances[:, :k])
        return
    if len(closed := np.flatnonzero(~is_open)):
        yield Piece(closed, np.arange(len(closed)), found[closed, :k], distances[closed, :k])
    places = np.flatnonzero(is_open)
    distinct, owners = _distinct(queries[places], len(places))
    waiting, fetch = np.arange(owners.max() + 1), k + 1
    while len(waiting):
        fetch, still_open = fetch * _WIDENING, []
        for some in in_parts(waiting, fetch):
            found, distances = search(distinct[some], fetch)
            is_open = _may_tie_further(distances, k, fetch)
            still_open.append(some[is_open])
            if len(done := some[~is_open]):
                members, width = np.isin(owners, done), reach(distances[~is_open], k).max()
                rows = done.searchsorted(owners[members])
                yield Piece(places[members], rows, found[~is_open, :width], distances[~is_open, :width])
        waiting = np.concatenate(still_open)


def in_parts(places: np.ndarray, width: int, least: int = 1) -> list[np.ndarray]:
    """Parts that are small enough for arrays with `width` values for each place."""
    size = max(RESULTS_AT_ONCE // max(width, 1), least)
    return [places[start : start + size] for start in range(0, max(len(places), 1), size)]


def reach(distances: np.ndarray, k: int) -> np.ndarray:
    """How many neighbours (n,) count: the first k, and those that tie with the k-th."""
    k = min(k, distances.shape[1])
    return k + are_tied(distances[:, k - 1 : k], distances[:, k:]).sum(axis=1)


def gathered(answered: Iterable[tuple[Piece, np.ndarray]], count: int) -> np.ndarray:
    """One answer for each of `count` queries, from one for each row of each piece."""
    answers = None
    for piece, values in answered:
        if answers is None:
            answers = np.empty((count, *values.shape[1:]), values.dtype)
        answers[piece.places] = values[piece.owners]
    assert answers is not None
    return answers


def shared(weights: np.ndarray, distances: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    """The weights (n, k) of the first k ranks, spread evenly over the points (n, K) at each distance.

    `counts` (n, K) says for how many points each neighbour stands, if not for one.
    """
    k, counts = weights.shape[1], np.ones(distances.shape) if counts is None else counts
    starts = np.ones(distances.shape, bool)
    starts[:, 1:] = ~are_tied(distances[:, :-1], distances[:, 1:])
    runs = (starts.cumsum() - 1).reshape(distances.shape)
    sizes = np.bincount(runs.ravel(), counts.ravel())
    totals = np.bincount(runs[:, :k].ravel(), weights.ravel(), len(sizes))
    # In this order whole weights stay whole, so that an even split is still seen as one.
    return totals[runs] * sizes[runs[:, k - 1 : k]] / np.maximum(sizes, 1)[runs] * counts


def _distinct(queries: Any, count: int) -> tuple[Any, np.ndarray]:
    """The queries without repeats, where those are easy to tell, and the place of each among them."""
    if isinstance(queries, Ragged):
        _, first, owners = np.unique(fingerprints(queries), True, True)
        return queries[first], owners
    if isinstance(queries, np.ndarray) and queries.ndim == 2:
        distinct, owners = np.unique(queries, axis=0, return_inverse=True)
        return distinct, owners.ravel()
    return queries, np.arange(count)


def _may_tie_further(distances: np.ndarray, k: int, fetched: int) -> np.ndarray:
    if distances.shape[1] < fetched:
        return np.zeros(len(distances), bool)
    return are_tied(distances[:, k - 1], distances[:, -1])
