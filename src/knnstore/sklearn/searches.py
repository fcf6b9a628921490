"""The parameters and methods of scikit-learn's own estimators: those for the k nearest, and those for a radius."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from knnstore import Metric, Neighbors
from knnstore.errors import InputError, StateError
from knnstore.sklearn import parameters
from knnstore.sklearn.base import StoreLearner
from knnstore.sklearn.parameters import GraphMode
from knnstore.values.arguments import checked_radius
from knnstore.values.messages import RowError
from knnstore.values.metrics import power_of
from knnstore.values.options import Include

_QUERIES_AT_ONCE = 2048


@dataclass(kw_only=True, repr=False, eq=False)
class StoreEstimator(StoreLearner):
    algorithm: parameters.Algorithm = "auto"
    leaf_size: int = 30
    metric: parameters.MetricName = "minkowski"
    p: float = 2
    metric_params: dict | None = None

    @property
    def effective_metric_(self) -> str:
        check_is_fitted(self)
        return str(self._coding.metric).partition(":")[0]

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        return {"p": power_of(str(self._coding.metric)), "w": None} if self.effective_metric_ == "minkowski" else {}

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


@dataclass(kw_only=True, repr=False, eq=False)
class KNeighbors(StoreEstimator):
    n_neighbors: int | None = 5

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
            found = store.neighbors_of(store.ids(), k, recall=self._recall(), include=include)
        else:
            found = store.search(queries, k, recall=self._recall(), include=include)
        return Neighbors(found.ids, self._coding.distances(found.distances), found.targets)


@dataclass(kw_only=True, repr=False, eq=False)
class RadiusNeighbors(StoreEstimator):
    radius: float | None = 1.0

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Distances and indices of all points within the radius: object arrays (n,) of arrays, always nearest first.

        The search is exact whatever `recall` is. Without X, each stored point's neighbours but itself.
        """
        if sort_results and not return_distance:
            raise InputError("return_distance must be True if sort_results is True")
        rows = [found for batch in self._within(X, radius) for found in batch]
        ids = np.fromiter((found.ids for found in rows), object, len(rows))
        if not return_distance:
            return ids
        return np.fromiter((self._coding.distances(found.distances) for found in rows), object, len(rows)), ids

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: GraphMode = "connectivity", sort_results: bool = False
    ) -> Any:
        """A CSR matrix (n, n_samples_fit_) with a 1, or the distance, for each point within the radius."""
        parameters.graph_mode(mode)
        distances, ids = self.radius_neighbors(X, radius)
        return self._graph(np.concatenate(ids), np.concatenate(distances), np.array(list(map(len, ids))), mode)

    def _check_parameters(self) -> None:
        if self.radius is not None:
            checked_radius(self.radius, self._metric())
        super()._check_parameters()

    def _within(self, X: Any, radius: float | None = None, include: Include = ()) -> Iterator[list[Neighbors]]:
        """The neighbours of a batch of queries at a time, with the store's distances."""
        store = self.store_
        radius = self._coding.stored_radius(checked_radius(self.radius if radius is None else radius))
        if X is None:
            for points in store.batches(_QUERIES_AT_ONCE):
                yield list(map(_without, store.within(points.vectors, radius, include=include), points.ids))
            return
        queries = self._queries(X)
        for start in range(0, len(queries) if isinstance(queries, list) else queries.shape[0], _QUERIES_AT_ONCE):
            try:
                yield store.within(queries[start : start + _QUERIES_AT_ONCE], radius, include=include)
            except RowError as error:
                raise InputError(error.worded("row", range(start, start + _QUERIES_AT_ONCE))) from None


def _without(found: Neighbors, own_id: Any) -> Neighbors:
    is_other = found.ids != own_id
    return Neighbors._make(None if part is None else part[is_other] for part in found)
