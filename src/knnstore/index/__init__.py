"""The index: everything derived from the records that makes a search quick.

Importing this package does not import Numba. The modules that need kernels load with the first search or upkeep.
"""

from knnstore.index.facade import Searcher, keep_up, problems, rebuild, recalibrate
from knnstore.index.head import checked_settings, describe
from knnstore.index.schedule import is_due

__all__ = ["Searcher", "checked_settings", "describe", "is_due", "keep_up", "problems", "rebuild", "recalibrate"]
