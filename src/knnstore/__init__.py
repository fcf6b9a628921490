"""An embedded, persistent nearest-neighbour index and predictor. Start with `knnstore.open`."""

from knnstore.errors import (
    DamagedError,
    Error,
    IndexWarning,
    InputError,
    LockTimeoutError,
    MissingExtraError,
    MissingIdError,
    ShortageError,
    StateError,
    StorageError,
    StoreExistsError,
    StoreNotFoundError,
)
from knnstore.kernels.warming import warm
from knnstore.predict.choice import KChoice
from knnstore.predict.quality import Quality
from knnstore.predict.tuning import Tuning
from knnstore.results import Buckets, ClassProbabilities, Duplicates, Explanation, Neighbors, Pairs, Points, Report
from knnstore.store.constructors import create, open, temporary
from knnstore.store.pairs import duplicate_texts
from knnstore.store.store import Store
from knnstore.store.transaction import Transaction
from knnstore.values.metrics import Metric, minkowski
from knnstore.values.options import OpenOptions, SearchOptions

__version__ = "0.1.0"

__all__ = [
    "Buckets",
    "ClassProbabilities",
    "DamagedError",
    "Duplicates",
    "Error",
    "Explanation",
    "IndexWarning",
    "InputError",
    "KChoice",
    "LockTimeoutError",
    "Metric",
    "MissingExtraError",
    "MissingIdError",
    "Neighbors",
    "OpenOptions",
    "Pairs",
    "Points",
    "Quality",
    "Report",
    "SearchOptions",
    "ShortageError",
    "StateError",
    "StorageError",
    "Store",
    "StoreExistsError",
    "StoreNotFoundError",
    "Transaction",
    "Tuning",
    "create",
    "duplicate_texts",
    "minkowski",
    "open",
    "temporary",
    "warm",
]
