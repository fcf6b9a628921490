"""What lies behind a prediction: its neighbours, and how far the query is from all that the store has seen."""

import weakref
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from knnstore.errors import InputError, StateError
from knnstore.predict.columns import Column, by_column, named_shares
from knnstore.predict.distances import coordinate_gaps
from knnstore.predict.ties import Piece, are_tied, in_parts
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
    usual, columns = _usual_rows(points), None if records.settings.kind.entry else columns_of(points.view)
    shares, adjusted = predictor.shares(queries, piece), predictor.adjusted_targets(queries, piece)
    predictions = predictor.predicted(queries, piece)
    for at, all_weights in enumerate(np.ones(piece.found.shape) if shares is None else shares):
        counts = all_weights != 0
        rows, weights = piece.found[at, counts], all_weights[counts] / all_weights.sum()
        query = queries[at : at + 1]
        if columns is None:
            near_by = _shared_keys(points, query, rows, np.abs(weights), usual)
        else:
            usual_gaps = _mean_gaps(points, query, usual, np.ones(len(usual)))
            gains = usual_gaps - _mean_gaps(points, query, rows, np.abs(weights))
            near_by = named_shares(np.maximum(by_column(gains, columns), 0), columns)
        targets = records.named(records.target_numbers(rows))
        yield Explanation(
            prediction=predictions[at],
            ids=records.ids(rows),
            distances=piece.distances[at, counts],
            weights=weights,
            targets=targets,
            adjusted=targets if adjusted is None else adjusted[at, counts],
            columns=near_by,
        )


def _mean_gaps(points: Neighborhoods, query: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What each coordinate adds to the distance from the query to these rows, on average."""
    kind, vectors = points.records.settings.kind, points.records.vectors

    def scaled(stored: np.ndarray) -> np.ndarray:
        return kind.given_back(stored) * (np.float64(1) if points.scale is None else points.scale)

    parts = in_parts(np.arange(len(rows)), kind.dim or 1)
    sums = [weights[at] @ coordinate_gaps(scaled(query), scaled(vectors[rows[at]]), points.metric) for at in parts]
    return np.sum(sums, axis=0) / weights.sum()


def _shared_keys(
    points: Neighborhoods, query: Any, rows: np.ndarray, weights: np.ndarray, usual: np.ndarray
) -> dict[str, float]:
    """The query's columns or members that these rows have more of than the usual ones, with their shares of that."""
    records, sums = points.records, {sign: np.zeros(len(query.keys)) for sign in (1, -1)}
    names: dict[int, str] = {}
    for sign, others, shares in (1, rows, weights / weights.sum()), (-1, usual, np.full(len(usual), 1 / len(usual))):
        for at in records.chunks(np.arange(len(others))):
            vectors = records.checked(others[at]).vectors if sign > 0 else records.vectors[others[at]]
            is_shared, amounts = np.isin(vectors.keys, query.keys), shares[at][vectors.owners]
            places = query.keys.searchsorted(vectors.keys[is_shared])
            if vectors.values is not None:
                amounts = amounts * vectors.values
                if points.metric == "cosine":
                    amounts /= np.sqrt(np.bincount(vectors.owners, vectors.values.astype(float) ** 2))[vectors.owners]
            sums[sign] += np.bincount(places, amounts[is_shared], len(query.keys))
            if sign > 0:
                names |= zip(
                    places.tolist(), compress(records.settings.kind.key_names(vectors), is_shared), strict=True
                )
    gains = (sums[1] - sums[-1]) * ~are_tied(sums[1], sums[-1]) * (1 if query.values is None else query.values)
    gained = [place for place in names if gains[place] > 0]
    return named_shares(gains[gained], [Column(names[place], "number") for place in gained])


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
