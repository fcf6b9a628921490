"""scikit-learn's four nearest-neighbour estimators, on a store: they learn incrementally and can live on disk."""

from knnstore.errors import MissingExtraError

try:
    from sklearn import neighbors
except ImportError as error:
    raise MissingExtraError("knnstore.sklearn", "sklearn") from error

from knnstore.sklearn.supervised import KNeighborsClassifier, KNeighborsRegressor
from knnstore.sklearn.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer", "NearestNeighbors"]

# Libraries such as imbalanced-learn choose what to do with an estimator by `isinstance`.
for _name in __all__:
    getattr(neighbors, _name).register(globals()[_name])
