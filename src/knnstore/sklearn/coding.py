"""Where scikit-learn's features and distances are not the store's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from knnstore import Metric

_COLUMN_FACTOR = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Coding:
    """scikit-learn's `jaccard` takes any value but 0 for a member. Its `hamming` is the share of features that differ.

    Under `hamming` booleans are stored as bits. Other rows become sets with a member for each feature's value: if m of
    d features differ, so do 2m of d + m members.
    """

    metric: Metric | None
    stored_metric: Metric | None
    features: int | None

    @classmethod
    def for_data(cls, metric: Metric | None, X: Any) -> "Coding":
        return cls(metric, "jaccard" if metric == "hamming" and X.dtype != bool else metric, X.shape[1])

    def vectors(self, X: Any) -> Any:
        if self.stored_metric != "jaccard":
            return X
        assert_all_finite(X, input_name="X")
        if self.metric == "jaccard":
            return X != 0
        values = (X.toarray() if sparse.issparse(X) else X).astype(np.float64) + 0.0  # which turns -0 into 0
        members = values.view(np.uint64) + np.arange(1, X.shape[1] + 1, dtype=np.uint64) * _COLUMN_FACTOR
        return members.view(np.int64).tolist()

    def distances(self, stored: np.ndarray) -> np.ndarray:
        if self.metric != "hamming" or not self.features:
            return stored
        counts = stored if self.stored_metric == "hamming" else np.rint(self.features * stored / (2 - stored))
        return counts / self.features

    def stored_radius(self, radius: float) -> float:
        if self.metric != "hamming" or not self.features or radius < 0:
            return radius
        count = math.floor(min(radius, 1) * self.features + 0.5)
        count -= count / self.features > radius
        return count if self.stored_metric == "hamming" else (2 * count + 1) / (self.features + count + 0.5)
