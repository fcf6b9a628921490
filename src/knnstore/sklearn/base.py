"""What the estimators share: learning into a store, and asking it for neighbours."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from knnstore import Metric, Neighbors, Store
from knnstore.errors import Error, InputError, StateError, StoreNotFoundError
from knnstore.sklearn import parameters
from knnstore.sklearn.parameters import GraphMode
from knnstore.sklearn.stores import FolderBacking, Lesson, TemporaryBacking
from knnstore.values.column_names import in_order
from knnstore.values.options import Include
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
            self._backing.extend(self._lesson(X, y, reset=self.store_.dim is None))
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
        lesson = self._lesson(X, y, reset=True)
        if folder is None:
            self._backing = TemporaryBacking(lesson, metric, threads)
        else:
            self._backing = FolderBacking.fit(folder, lesson, metric, threads, getattr(self, "_backing", None))

    def _attach(self, adopt_metric: bool) -> None:
        folder = self._folder()
        if folder is None:
            raise InputError("from_store needs a path")
        self._backing = FolderBacking(folder, parameters.store_threads(self.n_jobs))
        if adopt_metric and self._metric() not in (None, self.store_.metric):
            self.set_params(metric=self.store_.metric)
        self._check_parameters()
        self._check_metric()
        self.n_features_in_ = self.store_.dim
        self.__dict__.pop("feature_names_in_", None)
        if self._backing.feature_names is not None:
            self.feature_names_in_ = np.array(self._backing.feature_names, dtype=object)
        self._adopt_targets()

    def _lesson(self, X: Any, y: Any, reset: bool) -> Lesson:
        vectors, targets = self._checked_data(X, y, reset)
        return Lesson(vectors, targets, self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None)

    def _queries(self, X: Any) -> np.ndarray:
        # scikit-learn's validation takes longer than a search, and has nothing to do for a plain matrix that fits.
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (self.n_features_in_,) and len(X)
        return X if is_plain and not hasattr(self, "feature_names_in_") else self._validated(X, reset=False)

    def _validated(self, *data: Any, **options: Any) -> Any:
        if any(map(sparse.issparse, data)):
            raise InputError("sparse input is not supported; make it dense with .toarray()")
        if not options["reset"] and not hasattr(self, "feature_names_in_"):  # the store may know names all the same
            data = in_order(data[0], self._stored_columns), *data[1:]
        with as_input_error():
            # The store refuses NaN and infinity itself, and names the row.
            return validate_data(self, *map(in_numpy, data), ensure_all_finite=False, **options)

    def _stored_columns(self) -> list[str] | None:
        return self.store_.info()["columns"] or coordinate_names(self.store_.attributes)

    def _metric(self) -> Metric | None:
        """None leaves it to the store."""
        raise NotImplementedError

    def _check_metric(self) -> None:
        if self._metric() not in (None, self.store_.metric):
            raise InputError(f"the estimator's metric is {self._metric()}, but the store's is {self.store_.metric}")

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


@dataclass(kw_only=True, repr=False, eq=False)
class StoreEstimator(StoreLearner):
    """With the parameters and methods of scikit-learn's own nearest-neighbour estimators."""

    n_neighbors: int | None = 5
    algorithm: Literal["auto", "brute"] = "auto"
    leaf_size: int = 30
    metric: parameters.MetricName = "minkowski"
    p: float = 2
    metric_params: dict | None = None

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and indices, each (n, n_neighbors). Without X, each stored point's neighbours but itself."""
        found = self._nearest(X, n_neighbors)
        return (found.distances, found.ids) if return_distance else found.ids

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: GraphMode = "connectivity") -> Any:
        """A CSR matrix (n, n_samples_fit_) with a 1, or the distance, for each neighbour."""
        parameters.graph_mode(mode)
        found = self._nearest(X, n_neighbors)
        count, k = found.ids.shape
        return self._graph(found.ids.ravel(), found.distances.ravel(), np.full(count, k), mode)

    @property
    def effective_metric_(self) -> str:
        return self.store_.metric

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {}

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:  # each query then gives its own
            parameters.neighbor_count(self.n_neighbors)
        super()._check_parameters()

    def _nearest(self, X: Any, n_neighbors: int | None = None, include: Include = ()) -> Neighbors:
        store = self.store_
        k = parameters.neighbor_count(self.n_neighbors if n_neighbors is None else n_neighbors)
        queries = None if X is None else self._queries(X)
        if k > len(store) - (X is None):
            raise InputError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, "
                f"but n_neighbors = {k}, n_samples_fit = {len(store)}"
            )
        if queries is None:
            return store.neighbors_of(store.ids(), k, recall=self._recall(), include=include)
        return store.search(queries, k, recall=self._recall(), include=include)

    def _graph(self, ids: np.ndarray, distances: np.ndarray, row_lengths: np.ndarray, mode: str) -> Any:
        width = self.n_samples_fit_
        may_have_gaps = self._backing.path is not None or ids.max(initial=0) >= width
        if may_have_gaps and not np.array_equal(self.store_.ids(), np.arange(width)):
            raise StateError(f"a graph's columns are IDs, so the store's IDs must be 0 to {width - 1} in order")
        values = distances if mode == "distance" else np.ones(len(ids))
        row_starts = np.concatenate([[0], row_lengths.cumsum()])
        graph = sparse.csr_matrix((values, ids, row_starts), shape=(len(row_lengths), width))
        return sparse.csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph

    def _metric(self) -> Metric:
        return parameters.store_metric(self.metric, self.p, self.metric_params)

    def _recall(self) -> float:
        return parameters.search_recall(self.algorithm, self.recall)


@contextmanager
def as_input_error() -> Iterator[None]:
    """Let scikit-learn's complaints about input be caught as knnstore errors too."""
    try:
        yield
    except Error:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error
