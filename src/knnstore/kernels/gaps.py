"""Manhattan distances between small sets of vectors in memory, for which NumPy would need three passes."""

from knnstore.kernels.language.compiler import kernel
from knnstore.kernels.language.lanes import LANES, float_lanes, load, magnitude, store
from knnstore.kernels.language.memory import Floats


@kernel
def sum_gaps(left: Floats, right: Floats, sets: int, height: int, dim: int, width: int, out: Floats) -> int:
    """Fill out (sets, height, width) from left (sets, height, dim) and right (sets, dim, width).

    `width` is a multiple of twice LANES.
    """
    row = 0
    while row < sets * height:
        vector, others, start = left + row * dim, right + row // height * dim * width, 0
        while start < width:
            first = second = float_lanes(0)
            coordinate = 0
            while coordinate < dim:
                values = others + (coordinate * width + start)
                first = first + magnitude(load(values) - vector[coordinate])
                second = second + magnitude(load(values + LANES) - vector[coordinate])
                coordinate += 1
            store(out + (row * width + start), first)
            store(out + (row * width + start + LANES), second)
            start += 2 * LANES
        row += 1
    return 0
