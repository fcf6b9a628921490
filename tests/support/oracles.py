"""Slow, plain answers to hold the store against: float64 brute force, and filters evaluated row by row."""

import operator
from collections import Counter
from decimal import Decimal

import numpy as np
from scipy.spatial.distance import cdist

METRICS = ("euclidean", "sqeuclidean", "cosine", "dot", "manhattan")
FAMILIES = ("voronoi", "hyperplane")
ROUNDING = 1e-12


def _unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _arcs(Q, X):
    """By the angle between unit vectors, which is as accurate for opposite places as for near ones."""
    first, second = (
        np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]) for lat, lon in (Q.T, X.T)
    )
    return 2 * np.arctan2(cdist(first, second), cdist(first, -second))


def distances(Q, X, metric="euclidean"):
    """Shape (queries, points). Taken from differences, so that large offsets do not cancel."""
    Q, X = np.asarray(Q, np.float64), np.asarray(X, np.float64)
    if metric == "dot":
        return -Q @ X.T
    if metric == "cosine":
        return cdist(_unit(Q), _unit(X), "sqeuclidean") / 2
    if metric == "haversine":
        return _arcs(Q, X)
    if metric.startswith("minkowski:"):
        return cdist(Q, X, "minkowski", p=float(metric.partition(":")[2]))
    return cdist(Q, X, "cityblock" if metric == "manhattan" else metric)


class BruteForce:
    """Every distance from the queries Q to the points X, whose IDs are their row numbers."""

    def __init__(self, Q, X, metric="euclidean", allowed=None):
        self.distances = distances(Q, X, metric)
        self._metric = metric
        self._term_sizes = np.abs(Q, dtype=np.float64) @ np.abs(X, dtype=np.float64).T if metric == "dot" else None
        self._smallest = {}
        self.matches = len(X)
        if allowed is not None:
            self.distances[:, ~allowed] = np.inf
            self.matches = int(allowed.sum())

    def nearest(self, k):
        """IDs (queries, k), with equal distances in order of insertion."""
        return np.argsort(self.distances, axis=1, kind="stable")[:, : min(k, self.matches)]

    def smallest(self, k):
        k = min(k, self.matches)
        if k not in self._smallest:
            self._smallest[k] = np.sort(np.partition(self.distances, k - 1, axis=1)[:, :k], axis=1)
        return self._smallest[k]

    def check_form(self, found, k):
        """What holds at any accuracy: enough distinct allowed points, in order, at their true distances."""
        assert found.ids.shape == found.distances.shape == (len(self.distances), min(k, self.matches))
        assert (np.diff(np.sort(found.ids)) > 0).all(), "an ID is repeated"
        true, slack = self._of(found.ids)
        assert np.isfinite(true).all(), "a deleted or filtered point was returned"
        assert (np.abs(found.distances - true) <= slack).all(), "a distance is wrong"
        steps = np.diff(found.distances)
        assert (steps >= 0).all(), "not nearest first"
        assert (np.diff(found.ids)[steps == 0] > 0).all(), "equal distances are not in order of insertion"

    def check_nearest(self, found, k, rho=1.0):
        """The i-th distance is the true i-th, or within a factor of rho."""
        self.check_form(found, k)
        true, slack = self._of(found.ids)
        assert (true <= rho * self.smallest(k) + 2 * slack).all(), "a nearer point was missed"

    def check_within(self, query, found, radius):
        true, slack = self._at(query)
        assert len(set(found.ids.tolist())) == len(found.ids), "an ID is repeated"
        assert np.isin(np.flatnonzero(true < radius - slack), found.ids).all(), "a point within the radius was missed"
        assert (np.abs(found.distances - true[found.ids]) <= slack[found.ids]).all(), "a distance is wrong"
        assert (found.distances <= radius).all()
        assert (np.diff(found.distances) >= 0).all(), "not nearest first"

    def recall(self, found, k):
        """The share of results that are no farther than the true k-th, so that any of several ties counts."""
        self.check_form(found, k)
        true, slack = self._of(found.ids)
        return float(np.mean(true <= self.smallest(k)[:, -1:] + slack))

    def _of(self, ids):
        return self._at((np.arange(len(ids))[:, None], ids))

    def _at(self, places):
        """Distances, and how far two float64 computations of each may differ. Cosine and dot subtract like terms."""
        true = self.distances[places]
        if self._metric in ("cosine", "haversine"):
            return true, np.full(true.shape, ROUNDING / 100)
        return true, ROUNDING * (self._term_sizes[places] if self._metric == "dot" else np.nan_to_num(true, posinf=0))


def first_of_groups(ranked, k, groups=None, per_group=1, skipped=()):
    """The first k of the ranked rows that are not skipped, and whose group, if they have one, still has room."""
    kept, counts, skipped = [], Counter(), set(skipped)
    for row in ranked:
        group = None if groups is None else groups[row]
        if row not in skipped and (group is None or counts[group] < per_group):
            counts[group] += 1
            kept.append(row)
            if len(kept) == k:
                break
    return kept


def contents(store):
    """Everything a store holds, in order of insertion, as plain values that can be compared."""
    records = []
    for points in store.batches(1000):
        targets = [None] * len(points.ids) if points.targets is None else points.targets.tolist()
        records += zip(points.ids.tolist(), points.vectors.tolist(), targets, points.metadata, strict=True)
    return records


def matches(where, fields):
    """Whether one row's metadata passes the filter."""
    return all(_clause_holds(key, value, fields) for key, value in where.items())


def _clause_holds(key, value, fields):
    if key in ("$and", "$or"):
        return (all if key == "$and" else any)(matches(part, fields) for part in value)
    if key == "$not":
        return not matches(value, fields)
    tests = value if isinstance(value, dict) else {"$in": [value]}
    return all(_test_holds(name, operand, key, fields) for name, operand in tests.items())


def _test_holds(name, operand, field, fields):
    found = _found(fields, field.split("."))
    if name == "$exists":
        return bool(found) == operand
    if name in ("$eq", "$ne", "$nin"):
        return _test_holds("$in", operand if name == "$nin" else [operand], field, fields) == (name == "$eq")
    if name == "$all":
        return all(_test_holds("$eq", value, field, fields) for value in operand)
    elements = [element for value in found for element in (value if isinstance(value, list | tuple) else [value])]
    if name == "$in":
        return any(_alike(element, choice) and element == choice for element in elements for choice in operand)
    compare = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}
    compare = (compare | {"$prefix": str.startswith, "$contains": operator.contains})[name]
    return any(_alike(element, operand) and compare(element, operand) for element in elements)


def _found(fields, steps):
    if ".".join(steps) in fields:
        return [fields[".".join(steps)]]
    found = []
    for cut in range(1, len(steps)):
        value = fields.get(".".join(steps[:cut]))
        for inner in value if isinstance(value, list | tuple) else [value]:
            found += _found(inner, steps[cut:]) if isinstance(inner, dict) else []
    return found


def _alike(a, b):
    return type(a) is type(b) or ({type(a), type(b)} <= {int, float, Decimal} and a == a)
