"""scikit-learn's four nearest-neighbour estimators, on a store: they learn incrementally and can live on disk."""

from knnstore.errors import MissingExtraError

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise MissingExtraError("knnstore.sklearn", "sklearn") from error

from knnstore.sklearn.supervised import KNeighborsClassifier, KNeighborsRegressor
from knnstore.sklearn.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer", "NearestNeighbors"]
