"""The estimators that return neighbours and take no targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from knnstore.errors import InputError
from knnstore.sklearn import parameters
from knnstore.sklearn.base import StoreEstimator
from knnstore.sklearn.parameters import GraphMode
from knnstore.values.arguments import checked_radius


@dataclass(kw_only=True, repr=False, eq=False)
class NearestNeighbors(StoreEstimator):
    """scikit-learn's NearestNeighbors with `partial_fit`, a `recall` target and an optional `path` on disk."""

    radius: float | None = 1.0

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Distances and indices of all points within the radius: object arrays (n,) of arrays, always nearest first.

        The search is exact whatever `recall` is. Without X, each stored point's neighbours but itself.
        """
        if sort_results and not return_distance:
            raise InputError("return_distance must be True if sort_results is True")
        store, radius = self.store_, checked_radius(self.radius if radius is None else radius)
        if X is not None:
            rows = [(found.distances, found.ids) for found in store.within(self._queries(X), radius)]
        else:
            rows = [
                (found.distances[found.ids != own_id], found.ids[found.ids != own_id])
                for batch in store.batches()
                for own_id, found in zip(batch.ids, store.within(batch.vectors, radius), strict=True)
            ]
        distances, ids = (np.fromiter((row[part] for row in rows), object, len(rows)) for part in (0, 1))
        return (distances, ids) if return_distance else ids

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: GraphMode = "connectivity", sort_results: bool = False
    ) -> Any:
        """A CSR matrix (n, n_samples_fit_) with a 1, or the distance, for each point within the radius."""
        parameters.graph_mode(mode)
        distances, ids = self.radius_neighbors(X, radius)
        return self._graph(np.concatenate(ids), np.concatenate(distances), np.array(list(map(len, ids))), mode)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.radius is not None:
            checked_radius(self.radius, self._metric())


@dataclass(kw_only=True, repr=False, eq=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StoreEstimator):
    """scikit-learn's KNeighborsTransformer with `partial_fit`, a `recall` target and an optional `path` on disk."""

    mode: GraphMode = "distance"

    def transform(self, X: Any) -> Any:
        """The CSR graph (n, n_samples_fit_) of X's neighbours.

        Distance graphs have one neighbour more, because their consumers drop each point's distance to itself.
        """
        n_neighbors = parameters.neighbor_count(self.n_neighbors) + (self.mode == "distance")
        return self.kneighbors_graph(X, n_neighbors, self.mode)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _check_parameters(self) -> None:
        super()._check_parameters()
        parameters.graph_mode(self.mode)
