"""The classifier and the regressor."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from knnstore.errors import InputError, StateError
from knnstore.predict.averages import average
from knnstore.predict.votes import class_shares, class_support
from knnstore.predict.weights import Weighting, check_weighting, neighbor_weights
from knnstore.sklearn.base import StoreLearner, as_input_error
from knnstore.sklearn.searches import KNeighbors
from knnstore.values.limits import EXACT_IN_FLOAT
from knnstore.values.sequences import in_numpy


class _Supervised(MultiOutputMixin, StoreLearner):
    def _adopt_targets(self) -> None:
        if len(self.store_) and self.store_.info()["targets"] is None:
            raise StateError(f"the store at {self.store_.path} has no targets to predict from")


class Regressor(RegressorMixin, _Supervised):
    """How a regressor takes its targets."""

    def _checked_data(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        X, y = self._validated(X, y, reset=reset, multi_output=True, y_numeric=True)
        with as_input_error():
            return X, y.astype(np.float64)

    def _adopt_targets(self) -> None:
        super()._adopt_targets()
        if self.store_.info()["targets"] == "str":
            raise StateError(f"the store at {self.store_.path} has text labels, which cannot be averaged")


class Classifier(ClassifierMixin, _Supervised):
    """How a classifier takes its labels."""

    classes_: Any  # Sorted labels, or a list of them with one array for each output.

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add labelled points. New classes may come at any time; `classes` reserves columns of `predict_proba`."""
        if classes is None:
            return super().partial_fit(X, y)
        labels, classes = np.asarray(in_numpy(y)), in_numpy(classes)
        has_outputs = labels.ndim == 2 and labels.shape[1] > 1
        reserved = [np.unique(output) for output in (classes if has_outputs else [classes])]
        if labels.ndim:  # a misfit is refused before anything is added
            _united(reserved, [column[:1] for column in label_outputs(labels)])
        super().partial_fit(X, y)
        self._set_classes(_united(self._classes(), reserved))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _checked_data(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        X, y = self._validated(X, y, reset=reset, multi_output=True)
        if y.ndim == 2 and y.shape[1] == 1:
            message = "A column-vector y was passed when a 1d array was expected; it is read as y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
            y = y.ravel()
        if y.dtype.kind not in "biu":
            with as_input_error():
                check_classification_targets(y)
        # Several outputs are stored as a vector of float64.
        if y.ndim == 2 and (y.dtype.kind not in "biuf" or np.abs(y).max() > EXACT_IN_FLOAT):
            raise InputError("multi-output labels other than integers up to 2**53 are not supported; encode them")
        self._set_classes(_united([] if reset else self._classes(), label_outputs(y)))
        return X, y

    def _adopt_targets(self) -> None:
        super()._adopt_targets()
        self._set_classes(self._stored_classes())

    def _stored_classes(self) -> list[np.ndarray]:
        kind = self.store_.info()["targets"]
        if kind is None:
            return []
        if kind != "vector":
            classes = [np.asarray(self.store_.classes())]
        else:
            classes = []
            for batch in self.store_.batches(4096):
                classes = _united(classes, label_outputs(np.asarray(batch.targets)))
        if kind in ("float", "vector") and any((labels % 1).any() for labels in classes):
            raise StateError(f"the store at {self.store_.path} has continuous targets, which are not classes")
        return [labels.astype(np.int64) for labels in classes] if kind == "vector" else classes

    def _adopt_new_classes(self) -> None:
        """Those that another writer has added to the store."""
        self._set_classes(_united(self._classes(), self._stored_classes()))

    def _class_numbers(self, labels: np.ndarray) -> list[np.ndarray]:
        """For each output of labels (n, k[, outputs]), their positions (n, k) in its classes."""
        outputs = list(np.moveaxis(np.atleast_3d(labels), 2, 0))
        if (numbers := _positions(self._classes(), outputs)) is None:
            self._adopt_new_classes()
            numbers = [np.searchsorted(*pair) for pair in zip(self._classes(), outputs, strict=True)]
        return numbers

    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _set_classes(self, classes: list[np.ndarray]) -> None:
        self.outputs_2d_ = len(classes) > 1
        self.classes_ = classes[0] if len(classes) == 1 else classes


@dataclass(repr=False, eq=False)
class _Predictor(KNeighbors):
    n_neighbors: int | None = 5
    _: KW_ONLY
    weights: Weighting = "uniform"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_weighting(self.weights)

    def _neighbor_targets(self, X: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets (n, k[, outputs]) of each query's neighbours, and their weights."""
        found = self._nearest(X, include=("targets",))
        return found.targets, neighbor_weights(found.distances, self.weights)


class KNeighborsRegressor(Regressor, _Predictor):
    """scikit-learn's KNeighborsRegressor with `partial_fit`, a `recall` target and an optional `path` on disk."""

    def predict(self, X: Any) -> np.ndarray:
        """The neighbours' mean target: (n,), or (n, outputs). With X=None, leave-one-out for the stored points."""
        return average(*self._neighbor_targets(X), "mean")


class KNeighborsClassifier(Classifier, _Predictor):
    """scikit-learn's KNeighborsClassifier with `partial_fit`, a `recall` target and an optional `path` on disk."""

    def predict(self, X: Any) -> np.ndarray:
        """The winning label: (n,), or (n, outputs). As in scikit-learn, a tie goes to the class that sorts first."""
        numbers_by_output, weights = self._neighbor_classes(X)
        winners = []
        for classes, numbers in zip(self._classes(), numbers_by_output, strict=True):
            support = class_support(numbers, weights)
            is_leading = support == support.max(axis=1, keepdims=True)
            winners.append(classes[np.where(is_leading, numbers, len(classes)).min(axis=1)])
        return np.column_stack(winners) if self.outputs_2d_ else winners[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, (n, classes) in the order of `classes_`; a list of these for many outputs."""
        numbers_by_output, weights = self._neighbor_classes(X)
        pairs = zip(self._classes(), numbers_by_output, strict=True)
        shares = [class_shares(numbers, weights, len(classes)) for classes, numbers in pairs]
        return shares if self.outputs_2d_ else shares[0]

    def _neighbor_classes(self, X: Any) -> tuple[list[np.ndarray], np.ndarray | None]:
        """For each output, the neighbours' positions (n, k) in its classes; and their weights."""
        labels, weights = self._neighbor_targets(X)
        return self._class_numbers(labels), weights


def label_outputs(y: np.ndarray) -> list[np.ndarray]:
    return [y] if y.ndim == 1 else list(y.T)


def _united(known: list[np.ndarray], added: list[np.ndarray]) -> list[np.ndarray]:
    """The sorted distinct labels of each output, from both lists."""
    if not known:
        return [np.unique(labels) for labels in added]
    if len(known) != len(added):
        raise InputError(f"y has {len(added)} outputs, but the classes are for {len(known)}")
    for old, new in zip(known, added, strict=True):
        if len(old) and len(new) and isinstance(old[0], str) != isinstance(new[0], str):
            raise InputError(f"labels cannot mix text and numbers, such as {old[:1].tolist()} and {new[:1].tolist()}")
    return [np.union1d(old, new) for old, new in zip(known, added, strict=True)]


def _positions(classes: list[np.ndarray], outputs: list[np.ndarray]) -> list[np.ndarray] | None:
    """Where each label is in the classes of its output, or None if one is not there."""
    if len(classes) != len(outputs):
        return None
    positions = []
    for known, labels in zip(classes, outputs, strict=True):
        positions.append(np.searchsorted(known, labels))
        if not len(known) or (known.take(positions[-1], mode="clip") != labels).any():
            return None
    return positions
