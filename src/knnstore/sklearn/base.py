"""What the estimators share: checking their input, and learning into a store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from knnstore import Metric, Store
from knnstore.errors import Error, InputError, StateError, StoreNotFoundError
from knnstore.sklearn import parameters
from knnstore.sklearn.coding import Coding
from knnstore.sklearn.stores import FolderBacking, TemporaryBacking, TrainingSet
from knnstore.values.column_names import in_order
from knnstore.values.sequences import in_numpy
from knnstore.values.table_layout import coordinate_names

StorePath = str | PathLike[str]


@dataclass(kw_only=True, repr=False, eq=False)
class StoreLearner(BaseEstimator):
    """The fields are the parameters that scikit-learn finds in `__init__`. Subclasses say how they treat targets."""

    n_jobs: int | None = None
    recall: float | None = None
    path: StorePath | None = None
    _backing: TemporaryBacking | FolderBacking = field(init=False)
    _coding: Coding = field(init=False)

    @classmethod
    def from_store(cls, path: StorePath, **params: Any) -> Self:
        """A fitted estimator over the store at `path`, which is read in place. The metric is the store's."""
        estimator = cls(path=path, **params)
        estimator._attach(adopt_metric=not params.keys() & {"metric", "p"})
        return estimator

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget what was learned, and store X (n, features) with its targets y, if the estimator takes any."""
        with self._unchanged_on_error():
            self._start(X, y)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add X (n, features) to what was learned, or to the store that is already at `path`."""
        with self._unchanged_on_error():
            folder = self._folder()
            if not self.__sklearn_is_fitted__():
                if folder is not None:
                    with suppress(StoreNotFoundError):
                        self._attach(adopt_metric=False)
                if not self.__sklearn_is_fitted__():
                    self._start(X, y)
                    return self
            elif self._backing.path != folder:
                raise StateError(f"path is now {folder}, but what was learned is at {self.store_.path}; fit again")
            self._check_parameters()
            self._check_metric()
            X, y = self._checked_data(X, y, reset=self._coding.features is None and not len(self.store_))
            self._coding = replace(self._coding, features=X.shape[1])
            self._backing.extend(self._training_set(X, y))
        return self

    @property
    def store_(self) -> Store:
        """The store that holds what was learned."""
        check_is_fitted(self)
        return self._backing.store

    @property
    def n_samples_fit_(self) -> int:
        return len(self.store_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_backing")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        # Clones are fitted side by side, as in a grid search, so each needs a store of its own.
        return super().__sklearn_clone__().set_params(path=None)

    def __copy__(self) -> Self:
        # Two estimators on one backing would extend and replace each other's store.
        return deepcopy(self)

    def _checked_data(self, X: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray | None]:
        return self._validated(X, reset=reset), None

    def _adopt_targets(self) -> None:
        """Learn what is needed about the targets of a store that was filled elsewhere."""

    def _check_parameters(self) -> None:
        self._recall()

    def _start(self, X: Any, y: Any) -> None:
        self._check_parameters()
        metric, threads, folder = self._metric(), parameters.store_threads(self.n_jobs), self._folder()
        X, y = self._checked_data(X, y, reset=True)
        self._coding = Coding.for_data(metric, X)
        training = self._training_set(X, y)
        if folder is None:
            self._backing = TemporaryBacking(training, threads)
        else:
            self._backing = FolderBacking.fit(folder, training, threads, getattr(self, "_backing", None))

    def _attach(self, adopt_metric: bool) -> None:
        folder = self._folder()
        if folder is None:
            raise InputError("from_store needs a path")
        self._backing = FolderBacking(folder, parameters.store_threads(self.n_jobs))
        self._coding = self._backing.coding
        if adopt_metric and self._metric() not in (None, self._coding.metric):
            self.set_params(metric=self._coding.metric)
        self._check_parameters()
        self._check_metric()
        self.__dict__.pop("n_features_in_", None)
        if self._coding.features is not None:  # a store of sets need have none
            self.n_features_in_ = self._coding.features
        self.__dict__.pop("feature_names_in_", None)
        if self._backing.feature_names is not None:
            self.feature_names_in_ = np.array(self._backing.feature_names, dtype=object)
        self._adopt_targets()

    def _training_set(self, X: Any, y: np.ndarray | None) -> TrainingSet:
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        with as_input_error():
            return TrainingSet(self._coding.vectors(X), y, names, self._coding)

    def _queries(self, X: Any) -> Any:
        # scikit-learn's validation takes longer than a search, and has nothing to do for a plain matrix that fits.
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (self._coding.features,) and len(X)
        if not is_plain or hasattr(self, "feature_names_in_"):
            X = self._validated(X, reset=False)
        with as_input_error():
            return self._coding.vectors(X)

    def _validated(self, *data: Any, **options: Any) -> Any:
        if any(map(sparse.issparse, data[1:])):
            raise InputError("a sparse y is not supported; make it dense with .toarray()")
        if not options["reset"] and not hasattr(self, "feature_names_in_"):  # the store may know names all the same
            data = in_order(data[0], self._stored_columns), *data[1:]
        with as_input_error():
            # The store refuses NaN and infinity itself, and names the row.
            return validate_data(self, *map(in_numpy, data), accept_sparse="csr", ensure_all_finite=False, **options)

    def _stored_columns(self) -> list[str] | None:
        return self.store_.info()["columns"] or coordinate_names(self.store_.attributes)

    def _metric(self) -> Metric | None:
        """None leaves it to the store."""
        raise NotImplementedError

    def _check_metric(self) -> None:
        if self._metric() not in (None, stored := self._coding.metric or self.store_.metric):
            raise InputError(f"the estimator's metric is {self._metric()}, but the store's is {stored}")

    def _recall(self) -> float:
        return parameters.search_recall("auto", self.recall)

    def _folder(self) -> Path | None:
        if self.path is None:
            return None
        if not isinstance(self.path, str | PathLike):
            raise InputError(f"path must be None or the path of a folder, not {self.path!r}")
        return Path(self.path).resolve()

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise


@contextmanager
def as_input_error() -> Iterator[None]:
    """Let scikit-learn's complaints about input be caught as knnstore errors too."""
    try:
        yield
    except Error:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error
