"""How far an approximate `manhattan` search must look, given that its sketches estimate Euclidean distance.

The ratio of the two distances varies from row to row, and how much depends on the query. So each query measures that
on a few rows near it, and widens its Euclidean limit to match.
"""

import math

from knnstore.kernels.distances import Rows, Target, distance_to, distance_under
from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.memory import Ints
from knnstore.values.metrics import SQEUCLIDEAN

_SAMPLE = 16
_WIDEST = 1000.0  # a limit must stay finite in float32


@inline
def _sampled(rows: Rows, near: Ints, count: int, place: int) -> int:
    """Other rows make up for a small bucket, or a damaged one."""
    row = near[place * max(count // _SAMPLE, 1)] if place < min(count, _SAMPLE) else -1
    return row if 0 <= row < rows.count else rows.count * (place % _SAMPLE) // _SAMPLE


@routine
def widening_for(rows: Rows, target: Target, near: Ints, count: int, deviations: float) -> float:
    """A factor on squared Euclidean distance, which allows for so many standard deviations among the rows `near`."""
    sums = squares = size = 0.0
    for place in range(_SAMPLE):
        row = _sampled(rows, near, count, place)
        distance = distance_to(rows, target, row, _sampled(rows, near, count, place + 2))
        ratio = math.log(distance_under(rows, SQEUCLIDEAN, target, row, row) / (distance * distance))
        if abs(ratio) < math.inf:  # a copy of the query has none
            sums, squares, size = sums + ratio, squares + ratio * ratio, size + 1.0
    variance = (squares - sums * sums / size) / (size - 1.0) if size > 1.0 else 0.0
    return min(math.exp(deviations * math.sqrt(max(variance, 0.0))), _WIDEST)
