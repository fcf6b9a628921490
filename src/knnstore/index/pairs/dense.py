"""Pairs of dense rows, by cells that are made for the purpose.

If a pair lies in two cells, its points' depths behind the border add up to no more than its distance. So an exact
search lets every point visit the later cells whose border is within reach. An approximate one lets it visit all whose
border is within a small share of that, which trial pairs show to be enough for the nearer of the two points. It
also drops a pair that is farther apart on the leading axes than any of those.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knnstore.index.pairs.axes import Axes, squared_gaps, squares_by_block
from knnstore.index.pairs.cells import SAMPLE_PER_CELL, Cells, cell_count
from knnstore.index.pairs.hosts import Effort, Hosts, Points
from knnstore.index.pairs.links import STAGE, Batch, side_by_side
from knnstore.index.threads import spans
from knnstore.kernels.cell_routes import NO_CELL, Visitors
from knnstore.kernels.distances import Rows
from knnstore.values.metrics import COSINE, DOT, EUCLIDEAN, HAVERSINE, SQEUCLIDEAN
from knnstore.values.progress import advance

_LEAST_ROWS = 2048
_MOST_PASSING, _MOST_PASSING_DOT = 0.1, 0.01  # of all pairs, that the axes leave to be measured
_HELD_BYTES = 512 << 20  # for all points, which are else projected as needed; hosts take up to half as much again
_ROUTE_BYTES = 128 << 20  # for all routes, which are else found again as needed
_VISITOR_BYTES = 16 << 20
_TRIAL_ROWS = 1024
_MOST_TRIAL_PAIRS = 1 << 16
_HIGHEST_RECALL = 0.998  # that so few trials can confirm
_STANDARD_ERRORS = 2.0
_SPARE_SPREAD = 1.1  # times the widest of any trial pair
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


class _Trial(NamedTuple):
    """Some pairs within the radius."""

    owners: np.ndarray  # the member that each was found for
    depths: np.ndarray
    squares: np.ndarray  # as `squares_by_block` gives them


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
        self._homes, self._routes = np.full(count, NO_CELL, np.int32), np.zeros((0, 0), np.uint16)

    def batches(self, recall: float, forest: np.ndarray | None) -> Iterator[Batch]:
        """Threads may lose each other's changes to the forest, but every link is in a batch too."""
        effort, count = self._effort(recall), len(self._listed)
        share = effort.depth
        self._settle(share)
        members = np.argsort(self._homes.astype(np.int16), kind="stable")
        cell_ends = np.bincount(self._homes, minlength=len(self._cells)).cumsum()
        rounds = [
            (stripe, [span for span in self._visitor_spans() if share < 1 or span.start < stripe.stop])
            for stripe in spans(count, self._most_hosts)
        ]
        done, total = 0, sum(len(parties) for _, parties in rounds)
        for stripe, parties in rounds:
            hosts = self._hosts(members[stripe], stripe.start, cell_ends, effort)
            visits = (self._visit(hosts, share, forest, members[span], span.start) for span in parties)
            for batch in side_by_side(visits, self._threads):
                if batch is None:
                    advance(STAGE, count * (done + 1) // total - count * done // total, count)
                    done += 1
                else:
                    yield batch
            del hosts

    def _settle(self, share: float) -> None:
        """Find every point's home and, if there is room to keep it, its route too."""
        count, width = len(self._listed), self._cells.route_width
        if 2 * width * count <= _ROUTE_BYTES:
            self._routes = np.empty((count, width), np.uint16)
        for span in self._visitor_spans():
            points, limits = self._points(span)
            if len(self._routes):
                self._routes[span] = self._cells.routes(points, limits, share, self._homes[span], self._threads)
            else:
                self._homes[span] = self._cells.homes(points)

    def _visit(
        self, hosts: Hosts, share: float, forest: np.ndarray | None, places: np.ndarray, first: int
    ) -> Iterator[Batch]:
        points, limits = self._points(places)
        if len(self._routes):
            routes = self._routes[places]
        else:
            routes = self._cells.routes(points, limits, share, self._homes[places], 1)
        visitors = self._cells.visitors(points, self._listed[places], first, routes)
        yield from hosts.meet(visitors, self._rows, self._radius, share == 1, forest)

    def _effort(self, recall: float) -> Effort:
        sample, reach, exact = self._sample(_TRIAL_ROWS), self._axes.reach, self._whole_spreads(1.0)
        exact_cost = self._cost(sample, 1.0)
        if recall > _HIGHEST_RECALL or exact_cost < _CHEAP_VALUES or not reach:
            return exact
        trials = [trial for trial in self._trials(sample, recall) if len(trial.owners)]
        share = max(_enough(trial.depths, trial.owners, recall) for trial in trials) / reach
        if self._cost(sample, share) >= exact_cost / 2:
            return exact
        widest = np.sqrt(np.max([trial.squares.max(0) for trial in trials], axis=0), dtype=np.float64) / reach
        return Effort(share, np.maximum(_SPARE_SPREAD * widest, self._axes.usual_spreads).clip(max=1))

    def _whole_spreads(self, depth: float) -> Effort:
        return Effort(depth, np.ones_like(self._axes.usual_spreads))

    def _trials(self, sample: np.ndarray, recall: float) -> Iterator[_Trial]:
        """True pairs, of more rows if a few times as many would do. Where they stay too rare, made-up ones too."""
        trial = self._true_pairs(sample)
        wanted, seen = _OWNERS_PER_MISS / (1 - recall), len(np.unique(trial.owners))
        if wanted / 3 < seen < wanted:
            more = self._true_pairs(self._sample(int(len(sample) * (1.25 * wanted / seen - 1))))
            trial = _Trial(*map(np.concatenate, zip(trial, more, strict=True)))
        yield trial
        if len(np.unique(trial.owners)) < wanted:
            yield from self._made_up_pairs()

    def _trial(self, owners: np.ndarray, left: np.ndarray, right: np.ndarray) -> _Trial:
        return _Trial(owners, self._cells.depths(left, right), squares_by_block(left - right))

    def _cost(self, sample: np.ndarray, share: float) -> float:
        """About how many values a search compares."""
        homes, count = np.full(len(sample), NO_CELL, np.int32), len(self._listed)
        routes = self._cells.routes(*self._points(sample), share, homes, 1)
        visited = np.unpackbits(routes.view(np.uint8), axis=1, bitorder="little")[:, homes]
        met = (np.count_nonzero(visited) - len(sample)) / (len(sample) * (len(sample) - 1))  # each visits its own cell
        return met * count**2 * self._axes.rank / (2 if share == 1 else 1)

    def _made_up_pairs(self) -> Iterator[_Trial]:
        """A whole radius apart, towards a neighbour or on the first axis."""
        points = self._points(self._sample(2 * _TRIAL_ROWS))[0]
        others = self._points(self._sample(_TRIAL_ROWS))[0]
        gaps = squared_gaps(points, others)
        gaps[gaps <= 1e-4 * np.square(points).sum(1)[:, None]] = np.inf
        steps = others[gaps.argmin(1)] - points
        steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-15
        for direction in steps, np.eye(1, self._axes.rank, dtype=np.float32):
            half = direction * (self._axes.reach / 2)
            yield self._trial(np.arange(len(points)), points - half, points + half)

    def _true_pairs(self, sample: np.ndarray) -> _Trial:
        """Those of some members, or a random part of them."""
        hosts, found, count = self._hosts(sample, 0, np.array([len(sample)]), self._whole_spreads(0.0)), [], 0
        for batch in self._trial_batches(hosts):
            found.append(np.array([batch.left, batch.right])[:, batch.left != batch.right][:, :_MOST_TRIAL_PAIRS])
            if (count := count + found[-1].shape[1]) >= _MOST_TRIAL_PAIRS:
                break
        others, owners = np.searchsorted(self._listed, np.hstack(found))
        return self._trial(owners, self._points(others)[0], self._points(owners)[0])

    def _trial_batches(self, hosts: Hosts) -> Iterator[Batch]:
        def visit(places: np.ndarray) -> Iterator[Batch]:
            points, rows, visits = self._points(places)[0], self._listed[places], np.full(len(places) // 64 + 1, -1)
            visitors = Visitors(points=points, rows=rows, count=len(rows), first=len(self._listed), visits=visits)
            yield from hosts.meet(visitors, self._rows, self._radius, False, None)

        shuffled = self._sample(len(self._listed))
        return filter(None, side_by_side((visit(shuffled[span]) for span in self._visitor_spans()), self._threads))

    def _hosts(self, places: np.ndarray, first: int, cell_ends: np.ndarray, effort: Effort) -> Hosts:
        span, rows = slice(first, first + len(places)), self._listed[places]
        return Hosts(span, cell_ends, rows, self._axes.rank, effort, lambda some: self._points(places[some]))

    def _points(self, places: np.ndarray | slice) -> Points:
        if self._held is None:
            return self._axes.project(self._listed[places], 1)
        points, limits = self._held
        return points[places] if isinstance(places, slice) else points.take(places, 0), limits[places]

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
