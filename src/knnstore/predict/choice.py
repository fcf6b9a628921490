"""Choosing k: every candidate is scored from one search."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from knnstore.errors import InputError
from knnstore.predict import plain
from knnstore.predict.averages import checked_average
from knnstore.predict.plain import Voters
from knnstore.predict.quality import Quality, Tally
from knnstore.predict.tasks import checked_task
from knnstore.predict.ties import Piece, are_tied, in_parts, reach
from knnstore.predict.votes import Naming, running_votes
from knnstore.predict.weights import Weighting, neighbor_weights
from knnstore.values.arguments import checked_k

# Past so many times k, the points that tie are worth pooling by their target.
_POOL_FROM = 16


class KChoice(NamedTuple):
    """Leave-one-out scores by k, over `sample` points. Of equally good values of k, `best` is the smallest.

    `measure` is "accuracy" (higher is better) or "rmse", the root mean squared error (lower is better).
    """

    best: int
    scores: dict[int, float]
    measure: str
    sample: int


class Scoreboard:
    """How well each k predicts, over any number of batches."""

    def __init__(
        self, ks: Iterable[int], task: str, weights: Weighting, average: str, named: Naming = np.asarray
    ) -> None:
        self.ks = sorted(set(map(checked_k, ks)))
        if not self.ks:
            raise InputError("there is no k to choose from")
        self._task, self._weights, self._average = checked_task(task), weights, checked_average(average)
        self._named = named
        self._tallies = {k: Tally(task) for k in self.ks}

    def include(self, truth: np.ndarray, piece: Piece) -> None:
        """Predict some of the truth (n[, width]) from a piece of neighbours' targets, found for the largest k."""
        for k, predicted in self._predictions(Voters(piece.found, piece.distances)):
            self._count(k, truth[piece.places], predicted[piece.owners])

    def include_own(self, own: np.ndarray, piece: Piece, targets_of: Callable[[np.ndarray], np.ndarray]) -> None:
        """Predict some of the stored rows `own` from the others, in a piece of rows found for the largest k + 1."""
        for rows, voters in self._others(own[piece.places], piece, targets_of):
            truth = targets_of(rows)
            for k, predicted in self._predictions(voters):
                self._count(k, truth, predicted)

    def qualities(self) -> dict[int, Quality]:
        return {k: tally.quality() for k, tally in self._tallies.items() if tally.rows}

    def choice(self) -> KChoice:
        measure, qualities = "accuracy" if self._task == "classify" else "rmse", self.qualities()
        scores = {k: quality.scores[measure] for k, quality in qualities.items()}
        best = (max if measure == "accuracy" else min)(scores, key=scores.__getitem__)
        return KChoice(best, scores, measure, qualities[best].rows)

    def _count(self, k: int, truth: np.ndarray, predicted: np.ndarray) -> None:
        named = self._named if self._task == "classify" else np.asarray
        self._tallies[k].include(named(truth), named(predicted))

    def _predictions(self, voters: Voters) -> Iterator[tuple[int, np.ndarray]]:
        (targets, distances, _), most = voters, self.ks[-1]
        # A function sees all k distances, so it may weigh the same neighbour differently for each k.
        if self._task != "classify" or callable(self._weights) or most > distances.shape[1]:
            yield from ((k, self._predicted(voters, k)) for k in self.ks)
            return
        ties_next = np.zeros(distances.shape, bool)
        ties_next[:, :-1] = are_tied(distances[:, :-1], distances[:, 1:])
        rivals_tie = np.logical_or.accumulate(ties_next & (targets != np.roll(targets, -1, axis=1)), axis=1)
        every_vote = running_votes(targets[:, :most], neighbor_weights(distances[:, :most], self._weights))
        for k, winners in enumerate(every_vote, 1):
            if k in self._tallies:
                if len(tied := np.flatnonzero(ties_next[:, k - 1] | rivals_tie[:, k - 1])):
                    winners[tied] = self._predicted(voters.part(tied), k)
                yield k, winners

    def _predicted(self, voters: Voters, k: int) -> np.ndarray:
        voters = voters.part(slice(None), reach(voters.distances, k).max())
        return plain.predictions(voters, k, self._task, self._weights, self._average, self._named)

    def _others(
        self, own: np.ndarray, piece: Piece, targets_of: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, Voters]]:
        """Some of the rows `own` at a time, with their voters."""
        head, width = self.ks[-1] + 1, piece.found.shape[1]
        if width <= _POOL_FROM * head:
            for some in in_parts(np.arange(len(own)), width):
                rows, distances = piece.found[piece.owners[some]], piece.distances[piece.owners[some]]
                yield own[some], _without(Voters(targets_of(rows), distances), rows == own[some, None])
            return
        for at, end in enumerate(reach(piece.distances, head).tolist()):
            rows, distances = piece.found[at, :end], piece.distances[at]
            for some, pooled, counts in self._pools(own[piece.owners == at], rows[head:], targets_of):
                nearest = np.repeat(targets_of(rows[None, :head]), len(some), axis=0)
                is_own = np.pad(rows[:head] == some[:, None], ((0, 0), (0, counts.shape[1])))
                voters = Voters(
                    np.concatenate([nearest, pooled], axis=1),
                    np.broadcast_to(np.pad(distances[:head], (0, counts.shape[1]), "edge"), is_own.shape),
                    np.pad(counts, ((0, 0), (head, 0)), constant_values=1),
                )
                yield some, _without(voters, is_own)

    def _pools(
        self, own: np.ndarray, tied: np.ndarray, targets_of: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some of the rows `own` at a time, with targets and counts that stand for the `tied` rows but themselves."""
        targets = targets_of(tied)
        if self._task == "regress" and self._average == "mean":
            is_among, mine = np.isin(own, tied), targets_of(own)
            counts = len(tied) - is_among
            sums = targets.sum(axis=0, dtype=np.float64) - (mine.T * is_among).T
            yield own, (sums.T / np.maximum(counts, 1)).T[:, None], counts[:, None]
            return
        distinct, counts = np.unique(targets, axis=0 if targets.ndim > 1 else None, return_counts=True)
        for some in in_parts(own, distinct.size):
            is_mine = (distinct == targets_of(some)[:, None]).all(axis=tuple(range(2, targets.ndim + 1)))
            pooled = np.broadcast_to(distinct, (len(some), *distinct.shape))
            yield some, pooled, counts - (is_mine & np.isin(some, tied)[:, None])


def _without(voters: Voters, is_own: np.ndarray) -> Voters:
    """Each query's own row goes last, at the last distance, and stands for no point."""
    order = np.argsort(is_own, axis=1, kind="stable")
    queries = np.arange(len(order))[:, None]
    counts = ~is_own if voters.counts is None else voters.counts * ~is_own
    distances = np.maximum.accumulate(voters.distances[queries, order], axis=1)
    return Voters(voters.targets[queries, order], distances, counts[queries, order])
