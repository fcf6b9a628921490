"""The classifier and the regressor that ask all points within a radius."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.predict.averages import average
from knnstore.predict.votes import class_shares
from knnstore.predict.weights import Weighting, check_weighting, neighbor_weights
from knnstore.sklearn.searches import RadiusNeighbors
from knnstore.sklearn.supervised import Classifier, Regressor, label_outputs
from knnstore.values.messages import shown


@dataclass(repr=False, eq=False)
class _Predictor(RadiusNeighbors):
    radius: float | None = 1.0
    _: KW_ONLY
    weights: Weighting = "uniform"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_weighting(self.weights)

    def _neighbor_targets(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """For n queries that all have k neighbours: their positions, the targets (n, k[, outputs]), and the weights."""
        first = 0
        for batch in self._within(X, include=("targets",)):
            counts = np.array([len(found.ids) for found in batch])
            order = np.argsort(counts, kind="stable")
            for places in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1):
                alike, weights = [batch[place] for place in places.tolist()], None
                if counts[places[0]] and self.weights not in (None, "uniform"):
                    distances = self._coding.distances(np.array([found.distances for found in alike]))
                    weights = neighbor_weights(distances, self.weights)
                yield first + places, np.array([found.targets for found in alike]), weights
            first += len(batch)


class RadiusNeighborsRegressor(Regressor, _Predictor):
    """scikit-learn's RadiusNeighborsRegressor with `partial_fit` and an optional `path` on disk."""

    def predict(self, X: Any) -> np.ndarray:
        """The neighbours' mean target, or NaN if there are none: (n,), or (n, outputs). X=None is leave-one-out."""
        places, means = [], []
        for queries, targets, weights in self._neighbor_targets(X):
            places.append(queries)
            means.append(average(targets, weights, "mean") if targets.shape[1] else targets.sum(1) + np.nan)
        predictions = np.concatenate(means)[np.concatenate(places).argsort()]
        if np.isnan(predictions).any():
            message = "One or more samples have no neighbors within specified radius; predicting NaN."
            warnings.warn(message, stacklevel=2)
        return predictions


@dataclass(repr=False, eq=False)
class RadiusNeighborsClassifier(Classifier, _Predictor):
    """scikit-learn's RadiusNeighborsClassifier with `partial_fit` and an optional `path` on disk.

    outlier_label: for a query with no neighbours, which is else refused: a label, one for each output, or
    "most_frequent".
    """

    _: KW_ONLY
    outlier_label: Any = None

    def predict(self, X: Any) -> np.ndarray:
        """The winning label: (n,), or (n, outputs). A tie goes to the class that sorts first."""
        shares, outliers = self._shares(X)
        winners = [classes[each.argmax(axis=1)] for classes, each in zip(self._classes(), shares, strict=True)]
        if len(outliers):
            for output, label in enumerate(self.outlier_label_):
                winners[output] = np.append(winners[output], label)[:-1]  # with room for a longer text
                winners[output][outliers] = label
        return np.column_stack(winners) if self.outputs_2d_ else winners[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, (n, classes) in the order of `classes_`; a list of these for many outputs."""
        shares, outliers = self._shares(X)
        if len(outliers):
            for classes, each, label in zip(self._classes(), shares, self.outlier_label_, strict=True):
                each[outliers] = classes == label
                if label not in classes:
                    message = f"Outlier label {label} is not in training classes, so outliers have no probabilities."
                    warnings.warn(message, stacklevel=2)
        return shares if self.outputs_2d_ else shares[0]

    def _shares(self, X: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """Those of each output, and the queries that have no neighbours."""
        votes, outliers, count = [], np.zeros(0, np.intp), 0
        for queries, labels, weights in self._neighbor_targets(X):
            count += len(queries)
            if labels.shape[1]:
                pairs = zip(self._class_numbers(labels), self._classes(), strict=True)
                votes.append((queries, [(known, class_shares(each, weights, len(known))) for each, known in pairs]))
            else:
                outliers = np.append(outliers, queries)
        if len(outliers) and self.outlier_label_ is None:
            raise InputError(
                f"No neighbors found for test samples {shown(outliers.tolist())}; "
                "use a larger radius, or give an outlier_label"
            )
        shares = [np.zeros((count, len(classes))) for classes in self._classes()]
        for queries, outputs in votes:  # another writer may have added classes meanwhile
            for whole, classes, (known, part) in zip(shares, self._classes(), outputs, strict=True):
                whole[queries[:, None], classes.searchsorted(known)] = part
        return shares, outliers

    def _checked_data(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        X, y = super()._checked_data(X, y, reset)
        self._choose_outlier_label(Counter() if reset else self._label_counts, y)
        return X, y

    def _adopt_targets(self) -> None:
        super()._adopt_targets()
        self._choose_outlier_label(None, np.zeros(0))

    def _choose_outlier_label(self, counts: Counter | None, added: np.ndarray) -> None:
        """`counts` are those of the stored labels, if they are known."""
        given, outputs = self.outlier_label, self._classes()
        self._label_counts: Counter | None = None
        self.outlier_label_: Any = None
        if isinstance(given, str) and given == "most_frequent":
            if counts is None:
                counts = sum((_counted(points.targets) for points in self.store_.batches()), Counter())
            total = self._label_counts = counts + _counted(added)
            self.outlier_label_ = [
                classes[np.argmax([total[output, label] for label in classes.tolist()])]
                for output, classes in enumerate(outputs)
            ]
        elif given is not None:
            labels = self.outlier_label_ = (
                list(given) if np.iterable(given) and not isinstance(given, str) else [given] * len(outputs)
            )
            if outputs and (len(labels) != len(outputs) or not all(map(_fits, labels, outputs))):
                raise InputError(
                    f"outlier_label must be a label of the same type as y's, or one for each output, not {shown(given)}"
                )


def _counted(y: np.ndarray) -> Counter:
    return Counter((output, label) for output, labels in enumerate(label_outputs(y)) for label in labels.tolist())


def _fits(label: Any, classes: np.ndarray) -> bool:
    if len(classes) and isinstance(classes[0], str):
        return isinstance(label, str)
    return isinstance(label, int | float | np.number | np.bool_) and float(label).is_integer()
