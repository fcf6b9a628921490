"""What tuning learns from: a sample of the points, and a way to their neighbours in the whole store."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knnstore.errors import StateError
from knnstore.predict.distances import MEASURED_METRICS
from knnstore.predict.sample import LEAST_POINTS, Sample, drawn, fingerprints
from knnstore.predict.tasks import Task, check_targets
from knnstore.predict.ties import are_tied, in_parts
from knnstore.predict.trials import Lookup
from knnstore.predict.tuner import Surroundings
from knnstore.storage import Records, Settings
from knnstore.store.classes import class_positions, classes
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.values.metrics import Metric
from knnstore.values.vectors import query_dtype

_MOST_SAMPLED, _LEAST_SAMPLED, _SAMPLED_CELLS = 20_000, 200, 10_000_000


class Drawn(NamedTuple):
    """The arguments of a Tuner."""

    points: Sample
    classes: np.ndarray | None
    surroundings: Surroundings | None
    lookup: Lookup | None


def is_measured_in_memory(settings: Settings) -> bool:
    return settings.kind.name == "dense" and settings.metric in MEASURED_METRICS


def draw(points: Neighborhoods, task: Task) -> Drawn:
    records, settings = points.records, points.records.settings
    check_targets(task, None, settings.metric, records.live, records.state.targets)
    if records.live < LEAST_POINTS:
        raise StateError(f"measuring errors takes at least {LEAST_POINTS} points, but the store has {records.live}")
    width = (settings.dim or 0) if is_measured_in_memory(settings) else 1
    sampled = points.sample(
        min(max(_SAMPLED_CELLS // (width + records.state.target_width), _LEAST_SAMPLED), _MOST_SAMPLED)
    )
    names = classes(records) if task == "classify" else None

    def read(rows: np.ndarray) -> Sample:
        vectors = records.checked(rows).vectors.astype(query_dtype(settings.dtype), copy=False)
        return Sample(vectors, _targets(records, rows, task))

    def surroundings(vectors: np.ndarray, metric: Metric, scale: np.ndarray | None, k: int) -> Sample:
        rows, distances = replace(points, distance=(metric, scale)).nearest(vectors, k)
        # Which of the points that tie with the last were found is a matter of their order.
        more = read(np.setdiff1d(rows[~are_tied(distances[:, -1:], distances)], sampled))
        targets = more.targets[:, None] if task == "classify" else more.targets
        order = drawn(fingerprints(more.vectors), fingerprints(targets), len(targets), settings.seed)
        return Sample(more.vectors[order], more.targets[order])

    def lookup(own: np.ndarray, k: int, skips_copies: bool) -> tuple[np.ndarray, np.ndarray]:
        rows, distances = _nearest_apart(points, sampled[own], k, skips_copies)
        return _targets(records, rows, task), distances

    if is_measured_in_memory(settings):
        return Drawn(read(sampled), names, surroundings if len(sampled) < records.live else None, None)
    copies = np.unique(points.prints[sampled], return_inverse=True)[1]
    return Drawn(Sample(copies[:, None], _targets(records, sampled, task)), names, None, lookup)


def _targets(records: Records, rows: np.ndarray, task: Task) -> np.ndarray:
    targets = records.target_numbers(rows)
    if task == "classify":
        return class_positions(records, targets)
    return targets.reshape(*rows.shape, records.state.target_width).astype(np.float64)


def _nearest_apart(points: Neighborhoods, own: np.ndarray, k: int, skips_copies: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows (n, k) and distances of the nearest to each stored row, but for itself and perhaps its copies."""
    groups = points.prints if skips_copies else np.arange(points.records.rows)
    known, sizes = np.unique(groups[points.rows()], return_counts=True)
    # With as many again to choose from, since ties come in order of insertion, and so often class by class.
    depths = 2 ** np.ceil(np.log2(2 * k + sizes[known.searchsorted(groups[own])])).astype(np.int64)
    found, distances = np.empty((len(own), k), np.int64), np.empty((len(own), k))
    chance = np.random.default_rng(points.records.settings.seed)
    for depth in np.unique(depths).tolist():
        for some in in_parts(np.flatnonzero(depths == depth), depth):
            rows, far = points.nearest(points.records.vectors[own[some]], depth)
            order = np.lexsort((chance.random(rows.shape), far, groups[rows] == groups[own[some], None]))[:, :k]
            found[some], distances[some] = (np.take_along_axis(part, order, axis=1) for part in (rows, far))
    return found, distances
