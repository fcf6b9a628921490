"""A classifier and a regressor with nothing to set: their store tunes itself."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from knnstore import Metric, Tuning
from knnstore.errors import InputError
from knnstore.predict.sample import LEAST_POINTS
from knnstore.predict.tasks import Task
from knnstore.sklearn import parameters
from knnstore.sklearn.base import StoreLearner
from knnstore.sklearn.supervised import Classifier, Regressor


@dataclass(kw_only=True, repr=False, eq=False)
class _Tuned(StoreLearner):
    """`metric` is None to leave the choice to tuning."""

    metric: parameters.MetricName | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget what was learned, store X (n, features) with its targets y, and tune."""
        return super().fit(X, y)._tune_if_due()

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add points, which count at once. The store is tuned again whenever it has doubled."""
        return super().partial_fit(X, y)._tune_if_due()

    @property
    def tuning_(self) -> Tuning | None:
        """What tuning chose; None while there are too few points, and the 5 nearest decide."""
        return self.store_.tuning

    def _tune_if_due(self) -> Self:
        last, task = self.tuning_, self._task()
        if len(self.store_) >= (2 * last.points if last and last.task == task else LEAST_POINTS):
            self._backing.tune(task)
        return self

    def _task(self) -> Task:
        return "classify" if isinstance(self, Classifier) else "regress"

    def _metric(self) -> Metric | None:
        return None if self.metric is None else parameters.store_metric(self.metric, 2, None)


class TunedRegressor(Regressor, _Tuned):
    """Regression as `Store.tune` finds best. It needs no scaling of the features, and no grid search."""

    def predict(self, X: Any) -> np.ndarray:
        """Shape (n,), or (n, outputs)."""
        return self.store_.regress(self._queries(X), recall=self.recall)

    def predict_intervals(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Low and high ends, between which about `coverage` of the true targets lie."""
        return self.store_.intervals(self._queries(X), coverage, recall=self.recall)


class TunedClassifier(Classifier, _Tuned):
    """Classification as `Store.tune` finds best. It needs no scaling of the features, and no grid search."""

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class, shape (n,). Of equally likely ones, that which sorts first."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Shape (n, classes), in the order of `classes_`."""
        stored, shares = self.store_.class_probabilities(self._queries(X), recall=self.recall)
        if not set(stored.tolist()) <= set(self.classes_.tolist()):
            self._adopt_new_classes()
        probabilities = np.zeros((len(shares), len(self.classes_)))
        probabilities[:, self.classes_.searchsorted(stored.astype(self.classes_.dtype))] = shares
        return probabilities

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = False
        return tags

    def _checked_data(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        X, y = super()._checked_data(X, y, reset)
        if y.ndim > 1:
            raise InputError(f"y should be a 1d array, one label for each point, but has shape {y.shape}")
        return X, y
