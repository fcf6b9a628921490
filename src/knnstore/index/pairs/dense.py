"""Pairs of dense rows, by cells that are made for the purpose.

If a pair lies in two cells, its points' depths behind the border add up to no more than its distance. So an exact
search lets every point visit the later cells whose border is within reach. An approximate one lets it visit all whose
border is within a small share of that, which trial pairs show to be enough for the nearer of the two points.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from knnstore.index.pairs.axes import Axes, squared_gaps
from knnstore.index.pairs.cells import SAMPLE_PER_CELL, Cells, cell_count
from knnstore.index.pairs.hosts import Hosts, Points
from knnstore.index.pairs.links import STAGE, Batch, side_by_side
from knnstore.index.threads import spans
from knnstore.kernels.cell_routes import Visitors
from knnstore.kernels.distances import Rows
from knnstore.values.metrics import COSINE, DOT, EUCLIDEAN, HAVERSINE, SQEUCLIDEAN
from knnstore.values.progress import advance

_LEAST_ROWS = 2048
_MOST_PASSING, _MOST_PASSING_DOT = 0.1, 0.01  # of all pairs, that the axes leave to be measured
_HELD_BYTES = 512 << 20  # for all points, which are else projected as needed; hosts take half as much again
_VISITOR_BYTES = 16 << 20
_TRIAL_ROWS = 1024
_MOST_TRIAL_PAIRS = 1 << 16
_HIGHEST_RECALL = 0.998  # that so few trials can confirm
_STANDARD_ERRORS = 2.0
_OWNERS_PER_MISS = 3  # a share that is missed shows, 19 times in 20, among three times its inverse
_CHEAP_VALUES = 2e10  # an exact search that compares fewer takes a moment


def dense_pairs(
    rows: Rows, listed: np.ndarray, radius: float, recall: float, threads: int | None, forest: np.ndarray | None
) -> Iterator[Batch] | None:
    """None where a search around each row is quicker: among few rows, or where lengths say little of distances."""
    if len(listed) < max(_LEAST_ROWS, min(4 * rows.dim, 4 * _LEAST_ROWS)):
        return None
    advance("Dividing")
    axes = Axes(rows, listed, radius)
    if rows.metric == DOT and axes.passing > _MOST_PASSING_DOT:
        return None
    is_tight = rows.metric in (EUCLIDEAN, SQEUCLIDEAN, COSINE, HAVERSINE)
    if not is_tight and forest is None and axes.passing > _MOST_PASSING:
        return None
    return _DenseJoin(rows, listed, radius, axes, threads).batches(recall, forest)


class _DenseJoin:
    """The `listed` rows, as members of cells and in order of cell."""

    def __init__(self, rows: Rows, listed: np.ndarray, radius: float, axes: Axes, threads: int | None) -> None:
        self._rows, self._radius, self._threads, self._random = rows, radius, threads, np.random.default_rng(1)
        self._listed, self._axes = listed, axes
        count, point_bytes = len(listed), 4 * self._axes.rank
        self._most_hosts = _HELD_BYTES // point_bytes
        self._most_visitors = min(_VISITOR_BYTES // point_bytes, max(count // 8, 1024), 1 << 16)
        self._held = self._axes.project(listed, threads) if count <= self._most_hosts else None
        sample = self._points(self._sample(cell_count(count) * SAMPLE_PER_CELL))[0]
        self._cells = Cells(sample, cell_count(count), threads)
        self._homes = np.concatenate([self._cells.homes(self._points(span)[0]) for span in self._visitor_spans()])
        self._members = np.argsort(self._homes.astype(np.int16), kind="stable")
        self._sizes = np.bincount(self._homes, minlength=len(self._cells))

    def batches(self, recall: float, forest: np.ndarray | None) -> Iterator[Batch]:
        """Threads may lose each other's changes to the forest, but every link is in a batch too."""
        share, count = self._share(recall), len(self._listed)
        rounds = [
            (stripe, [span for span in self._visitor_spans() if share < 1 or span.start < stripe.stop])
            for stripe in spans(count, self._most_hosts)
        ]
        done, total = 0, sum(len(parties) for _, parties in rounds)
        for stripe, parties in rounds:
            hosts = self._hosts(self._members[stripe], stripe.start, np.cumsum(self._sizes))
            for batch in side_by_side(map(partial(self._visit, hosts, share, forest), parties), self._threads):
                if batch is None:
                    advance(STAGE, count * (done + 1) // total - count * done // total, count)
                    done += 1
                else:
                    yield batch
            del hosts

    def _visit(self, hosts: Hosts, share: float, forest: np.ndarray | None, span: slice) -> Iterator[Batch]:
        places = self._members[span]
        visitors = self._cells.visits(self._visitors(places, span.start), self._homes[places], share)
        yield from hosts.meet(visitors, self._rows, self._radius, share == 1, forest)

    def _share(self, recall: float) -> float:
        """Of its reach, within which a point visits other cells. With 1 the search is exact."""
        trial = self._sample(_TRIAL_ROWS)
        exact_cost = self._cost(trial, 1.0)
        if recall > _HIGHEST_RECALL or exact_cost < _CHEAP_VALUES or not self._axes.reach:
            return 1.0
        depth = max(_enough(depths, owners, recall) for owners, depths in self._trials(trial, recall) if len(depths))
        share = depth / self._axes.reach
        return share if self._cost(trial, share) < exact_cost / 2 else 1.0

    def _trials(self, trial: np.ndarray, recall: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """True pairs, of more rows if a few times as many would do. Where they stay too rare, made-up ones too."""
        owners, depths = self._true_depths(trial)
        wanted, seen = _OWNERS_PER_MISS / (1 - recall), len(np.unique(owners))
        if wanted / 3 < seen < wanted:
            more = self._true_depths(self._sample(int(len(trial) * (1.25 * wanted / seen - 1))))
            owners, depths = np.append(owners, more[0]), np.append(depths, more[1])
        yield owners, depths
        if len(np.unique(owners)) < wanted:
            yield from self._made_up_depths()

    def _cost(self, trial: np.ndarray, share: float) -> float:
        """About how many values a search compares."""
        visits = self._cells.visits(self._visitors(trial, 0), self._homes[trial], share).visits
        met = np.bitwise_count(visits.view(np.uint64)).sum(1, np.float64) @ self._sizes / len(trial)
        return float(met * len(self._listed) * self._axes.rank / (2 if share == 1 else 1))

    def _made_up_depths(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """As `_true_depths`, for pairs that are a whole radius apart, towards a neighbour or on the first axis."""
        points = self._points(self._sample(2 * _TRIAL_ROWS))[0]
        others = self._points(self._sample(_TRIAL_ROWS))[0]
        gaps = squared_gaps(points, others)
        gaps[gaps <= 1e-4 * np.square(points).sum(1)[:, None]] = np.inf
        steps = others[gaps.argmin(1)] - points
        steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-15
        for direction in steps, np.eye(1, self._axes.rank, dtype=np.float32):
            half = direction * (self._axes.reach / 2)
            yield np.arange(len(points)), self._cells.depths(points - half, points + half)

    def _true_depths(self, trial: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the pairs of some members, or a random part of them: that member, and the pair's depth."""
        hosts, found, count = self._hosts(trial, 0, np.array([len(trial)])), [], 0
        for batch in self._trial_batches(hosts):
            found.append(np.array([batch.left, batch.right])[:, batch.left != batch.right][:, :_MOST_TRIAL_PAIRS])
            if (count := count + found[-1].shape[1]) >= _MOST_TRIAL_PAIRS:
                break
        others, owners = np.searchsorted(self._listed, np.hstack(found))
        return owners, self._cells.depths(self._points(others)[0], self._points(owners)[0])

    def _trial_batches(self, hosts: Hosts) -> Iterator[Batch]:
        def visit(places: np.ndarray) -> Iterator[Batch]:
            visitors, words = self._visitors(places, len(self._listed)), len(places) // 64 + 1
            visitors = visitors.replaced(visits=np.full(words, -1), words=words)
            yield from hosts.meet(visitors, self._rows, self._radius, False, None)

        shuffled = self._sample(len(self._listed))
        return filter(None, side_by_side((visit(shuffled[span]) for span in self._visitor_spans()), self._threads))

    def _hosts(self, places: np.ndarray, first: int, cell_ends: np.ndarray) -> Hosts:
        span, rows = slice(first, first + len(places)), self._listed[places]
        return Hosts(span, cell_ends, rows, self._axes.rank, lambda some: self._points(places[some]))

    def _visitors(self, places: np.ndarray, first: int) -> Visitors:
        points, limits = self._points(places)
        return Visitors(points=points, limits=limits, rows=self._listed[places], count=len(places), first=first)

    def _points(self, places: np.ndarray | slice) -> Points:
        if self._held is None:
            return self._axes.project(self._listed[places], 1)
        return self._held[0][places], self._held[1][places]

    def _sample(self, size: int) -> np.ndarray:
        return self._random.choice(len(self._listed), min(size, len(self._listed)), replace=False)

    def _visitor_spans(self) -> Iterator[slice]:
        return spans(len(self._listed), self._most_visitors)


def _enough(depths: np.ndarray, owners: np.ndarray, recall: float) -> float:
    """The depth that covers this share of the pairs, with a margin for chance. One owner's pairs are one trial.

    It must also cover that share of an average owner's pairs, or a clump's many easy ones would hide all others.
    """
    _, numbers, counts = np.unique(owners, return_inverse=True, return_counts=True)
    share = min(recall + _STANDARD_ERRORS * math.sqrt(recall * (1 - recall) / len(counts)), 1)
    weightings = None, 1 / counts[numbers]
    return max(float(np.quantile(depths, share, weights=each, method="inverted_cdf")) for each in weightings)
