"""What lies behind a prediction: its neighbours, and how far the query is from all that the store has seen."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.errors import InputError, StateError
from knnstore.predict.columns import by_column, named_shares
from knnstore.predict.distances import coordinate_gaps
from knnstore.predict.ties import Piece, in_parts
from knnstore.results import Explanation
from knnstore.storage import Records
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.store.prediction import Predictor
from knnstore.store.tuning import columns_of

_USUAL_POINTS = 256
_OUTLIER_NEIGHBORS = 10

_usual: "weakref.WeakKeyDictionary[Records, np.ndarray]" = weakref.WeakKeyDictionary()


def explain(predictor: Predictor, Q: Any) -> Any:
    queries, is_single = predictor.points.queries(Q)
    explanations: list[Any] = [None] * len(queries)
    for each, piece in predictor.pieces(queries):
        distinct = list(_explanations(each, piece.asked(queries), piece))
        for place, owner in zip(piece.places, piece.owners, strict=True):
            explanations[place] = distinct[owner]
    return explanations[0] if is_single else explanations


def _explanations(predictor: Predictor, queries: np.ndarray, piece: Piece) -> Iterator[Explanation]:
    points, records = predictor.points, predictor.records
    columns, usual = columns_of(points.view), _usual_rows(points)
    shares, adjusted = predictor.shares(queries, piece), predictor.adjusted_targets(queries, piece)
    predictions = predictor.predicted(queries, piece)
    for at, all_weights in enumerate(np.ones(piece.found.shape) if shares is None else shares):
        counts = all_weights != 0
        rows, weights = piece.found[at, counts], all_weights[counts] / all_weights.sum()
        usual_gaps = _mean_gaps(points, queries[at], usual, np.ones(len(usual)))
        gains = by_column(usual_gaps - _mean_gaps(points, queries[at], rows, np.abs(weights)), columns)
        targets = records.named(records.target_numbers(rows))
        yield Explanation(
            prediction=predictions[at],
            ids=records.ids(rows),
            distances=piece.distances[at, counts],
            weights=weights,
            targets=targets,
            adjusted=targets if adjusted is None else adjusted[at, counts],
            columns=named_shares(np.maximum(gains, 0), columns),
        )


def _mean_gaps(points: Neighborhoods, query: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What each coordinate adds to the distance from the query to these rows, on average."""
    scale, vectors = np.ones(len(query)) if points.scale is None else points.scale, points.records.vectors
    parts = in_parts(np.arange(len(rows)), len(query))
    sums = [weights[at] @ coordinate_gaps(query * scale, vectors[rows[at]] * scale, points.metric) for at in parts]
    return np.sum(sums, axis=0) / weights.sum()


def outlier_scores(points: Neighborhoods, Q: Any) -> Any:
    if points.metric == "dot":
        raise InputError("outlier scores have no meaning under the dot metric, whose distances can be negative")
    if points.count < 2:
        raise StateError(f"outlier scores need at least 2 points to compare with, but there are {points.count}")
    (queries, is_single), k = points.queries(Q), min(_OUTLIER_NEIGHBORS, points.count - 1)
    reaches = points.nearest(queries, k)[1].mean(axis=1)
    usual = points.nearest(points.records.vectors[_usual_rows(points)], k + 1)[1][:, 1:].mean()
    with np.errstate(divide="ignore"):
        scores = np.divide(reaches, usual, out=np.zeros(len(queries)), where=reaches > 0)
    return scores[0] if is_single else scores


def _usual_rows(points: Neighborhoods) -> np.ndarray:
    if points.count < points.records.live:
        return points.sample(_USUAL_POINTS)
    if points.records not in _usual:
        _usual[points.records] = points.sample(_USUAL_POINTS)
    return _usual[points.records]
