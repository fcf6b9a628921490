"""Pictures of a store. Each function returns a matplotlib Figure, and none needs a display or touches pyplot."""

from knnstore.errors import MissingExtraError

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise MissingExtraError("Plotting", "plot") from error

from knnstore.plots.codes import buckets, neighborhood
from knnstore.plots.predictions import decision_regions, k_scores, regression_curves

__all__ = ["buckets", "decision_regions", "k_scores", "neighborhood", "regression_curves"]
