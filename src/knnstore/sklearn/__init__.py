"""scikit-learn's six nearest-neighbour estimators, and two tuned ones. All learn incrementally, and can be on disk."""

from knnstore.errors import MissingExtraError

try:
    from sklearn import neighbors
except ImportError as error:
    raise MissingExtraError("knnstore.sklearn", "sklearn") from error

from knnstore.sklearn.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from knnstore.sklearn.supervised import KNeighborsClassifier, KNeighborsRegressor
from knnstore.sklearn.tuned import TunedClassifier, TunedRegressor
from knnstore.sklearn.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "TunedClassifier",
    "TunedRegressor",
]

# Libraries such as imbalanced-learn choose what to do with an estimator by `isinstance`.
for _name in set(__all__) & set(neighbors.__all__):
    getattr(neighbors, _name).register(globals()[_name])
