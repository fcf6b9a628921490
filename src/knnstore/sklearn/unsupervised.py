"""The estimators that return neighbours and take no targets."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from knnstore.sklearn import parameters
from knnstore.sklearn.parameters import GraphMode
from knnstore.sklearn.searches import KNeighbors, RadiusNeighbors


@dataclass(kw_only=True, repr=False, eq=False)
class NearestNeighbors(KNeighbors, RadiusNeighbors):
    """scikit-learn's NearestNeighbors with `partial_fit`, a `recall` target and an optional `path` on disk."""


@dataclass(kw_only=True, repr=False, eq=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KNeighbors):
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
