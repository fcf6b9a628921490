"""True distances, in float64 from the stored vectors.

Every reported distance is computed here, in one order of operations, so that it never depends on the route taken.
"""

import math
from typing import Annotated, Any

from numba import types

from knnstore.kernels.language.compiler import inline, numba_type, routine
from knnstore.kernels.language.lanes import (
    LANES,
    ONE_REGISTER,
    DoubleLanes,
    double_lanes,
    greatest,
    load,
    load_first,
    magnitude,
    maximum,
    multiply_add,
    same_bits,
    store,
    to_doubles,
    to_ints,
    total,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct, as_doubles, as_floats, as_shorts, prefetch
from knnstore.values.metrics import (
    CHEBYSHEV,
    COSINE,
    DOT,
    EUCLIDEAN,
    HAVERSINE,
    LARGEST_LATITUDE,
    LARGEST_LONGITUDE,
    LARGEST_VALUE,
    MANHATTAN,
    SMALLEST_COSINE_NORM,
)

FLOAT32_ERROR = 2.0**-23

_BYTES_AHEAD = 4096

Pair = Annotated[Any, types.UniTuple(numba_type(Bytes), 2)]
Sums = Annotated[Any, types.UniTuple(numba_type(DoubleLanes), 2)]  # the metric's, and the row's squares


class Rows(Struct):
    """The stored vectors, how to measure them, and which of them a search may return."""

    vectors: Bytes
    count: int
    dim: int
    item_bytes: int
    row_bytes: int
    query_item_bytes: int  # rows of bytes are searched for with float32
    query_bytes: int
    byte_mask: int  # 255 if they are unsigned, else -1
    metric: int
    power: float  # of a Minkowski distance
    stretch: float  # the greatest Euclidean length at distance 1; zero where distances are not lengths
    scaled: bool
    scale: Doubles  # padded to whole lanes
    serials: Bytes
    serial_stride: int
    mask: Bytes
    mask_length: int  # rows past the mask are eligible
    eligible: int  # how many rows are


class Target(Struct):
    """One query in float64, ready to be measured against rows."""

    given: Bytes
    values: Doubles  # padded to whole lanes; a place is its unit vector
    norm_squared: float
    spare: Doubles  # as long as `values`
    latitude: float  # these three are a place's
    longitude: float
    latitude_cosine: float


@inline
def is_eligible(rows: Rows, row: int) -> bool:
    return row >= rows.mask_length or rows.mask[row] != 0


@inline
def vector_of(rows: Rows, row: int) -> Bytes:
    return rows.vectors + row * rows.row_bytes


@inline
def _coordinates(rows: Rows, vector: Bytes, item_bytes: int, start: int, count: int) -> DoubleLanes:
    """`count` coordinates from `start`. Where `count` is the constant LANES, these are plain loads."""
    if item_bytes == 4:
        return to_doubles(load_first(as_floats(vector) + start, count))
    if item_bytes == 8:
        return load_first(as_doubles(vector) + start, count)
    if item_bytes == 1:
        return to_doubles(to_ints(load_first(vector + start, count)) & rows.byte_mask)
    # Float16 by its bits, since not every processor converts it. Infinity and NaN overflow the second factor.
    halves = to_ints(load_first(as_shorts(vector) + start, count))
    floats = same_bits(((halves & 0x8000) << 16) + ((halves & 0x7FFF) << 13)) * 2.0**112
    return to_doubles(floats * 2.0**112) * 2.0**-112


@inline
def scaled(rows: Rows, values: DoubleLanes, start: int) -> DoubleLanes:
    return values * load(rows.scale + start) if rows.scaled else values


@inline
def _lanes_from(rows: Rows, vector: Bytes, item_bytes: int, start: int) -> DoubleLanes:
    if start + LANES <= rows.dim:
        return _coordinates(rows, vector, item_bytes, start, LANES)
    return _coordinates(rows, vector, item_bytes, start, rows.dim - start)


@inline
def _set_place(target: Target) -> bool:
    values = target.values
    latitude, longitude, cosine = values[0], values[1], math.cos(values[0])
    target.latitude, target.longitude, target.latitude_cosine = latitude, longitude, cosine
    values[0], values[1], values[2] = cosine * math.cos(longitude), cosine * math.sin(longitude), math.sin(latitude)
    return abs(latitude) <= LARGEST_LATITUDE and abs(longitude) <= LARGEST_LONGITUDE


@routine
def _set_target(rows: Rows, target: Target, vector: Bytes, item_bytes: int) -> bool:
    target.given = vector
    squares = peaks = double_lanes(0)
    for start in range(0, rows.dim, LANES):
        values = _lanes_from(rows, vector, item_bytes, start)
        store(target.values + start, values)
        values = scaled(rows, values, start)
        squares, peaks = multiply_add(values, values, squares), maximum(peaks, magnitude(values))
    if rows.metric == HAVERSINE:
        return _set_place(target)
    target.norm_squared = total(squares)
    least_norm = SMALLEST_COSINE_NORM if rows.metric == COSINE else 0.0
    return greatest(peaks) <= LARGEST_VALUE and target.norm_squared >= least_norm * least_norm


@inline
def set_target(rows: Rows, target: Target, query: Bytes) -> bool:
    """Returns whether the query can be searched for."""
    return _set_target(rows, target, query, rows.query_item_bytes)


@inline
def target_row(rows: Rows, target: Target, row: int) -> None:
    _set_target(rows, target, vector_of(rows, row), rows.item_bytes)


@inline
def _accumulate(
    rows: Rows, metric: int, query: Doubles, values: DoubleLanes, start: int, is_scaled: bool, so_far: Sums
) -> Sums:
    sums, squares = so_far
    wanted, scale = load(query + start), load(rows.scale + start) if is_scaled else double_lanes(1)
    if COSINE <= metric <= DOT:
        values, wanted = values * scale, wanted * scale
        return multiply_add(values, wanted, sums), multiply_add(values, values, squares)
    gaps = (values - wanted) * scale
    return sums + magnitude(gaps) if metric == MANHATTAN else multiply_add(gaps, gaps, sums), squares


@inline
def _from_sums(metric: int, target: Target, sums: Sums) -> float:
    distance = total(sums[0])
    if metric == COSINE:
        distance = 1.0 - distance / math.sqrt(total(sums[1]) * target.norm_squared)
        return 0.0 if distance < 0.0 else distance
    if metric == DOT:
        return 0.0 - distance
    return math.sqrt(distance) if metric == EUCLIDEAN else distance


@inline
def _load_ahead(upcoming: Pair, is_two: bool, offset: int) -> None:
    prefetch(upcoming[0] + offset)
    if is_two:
        prefetch(upcoming[1] + offset)


@inline
def _summed_as(
    rows: Rows,
    metric: int,
    target: Target,
    vectors: Pair,
    upcoming: Pair,
    is_two: bool,
    item_bytes: int,
    is_scaled: bool,
) -> tuple[float, float]:
    first = second = double_lanes(0), double_lanes(0)
    query, whole = target.values, rows.dim & -LANES
    for start in range(0, whole, LANES):
        _load_ahead(upcoming, is_two, start * item_bytes)
        values = _coordinates(rows, vectors[0], item_bytes, start, LANES)
        first = _accumulate(rows, metric, query, values, start, is_scaled, first)
        values = _coordinates(rows, vectors[1], item_bytes, start, LANES)
        second = _accumulate(rows, metric, query, values, start, is_scaled, second)
    _load_ahead(upcoming, is_two, rows.row_bytes - 1)
    if whole < rows.dim:
        _load_ahead(upcoming, is_two, whole * item_bytes)
        values = _coordinates(rows, vectors[0], item_bytes, whole, rows.dim - whole)
        first = _accumulate(rows, metric, query, values, whole, is_scaled, first)
        values = _coordinates(rows, vectors[1], item_bytes, whole, rows.dim - whole)
        second = _accumulate(rows, metric, query, values, whole, is_scaled, second)
    return _from_sums(metric, target, first), _from_sums(metric, target, second)


@inline
def _summed(
    rows: Rows, metric: int, target: Target, vectors: Pair, upcoming: Pair, is_two: bool
) -> tuple[float, float]:
    """The distances of two rows, by the same steps. A caller that drops the second does not pay for it."""
    if rows.item_bytes == 4 and not rows.scaled:  # the usual case gets a copy without the tests
        return _summed_as(rows, metric, target, vectors, upcoming, is_two, 4, False)
    return _summed_as(rows, metric, target, vectors, upcoming, is_two, rows.item_bytes, rows.scaled)


@routine
def _minkowski(rows: Rows, target: Target, vector: Bytes, upcoming: Bytes) -> float:
    """Chebyshev's too. Gaps are taken as shares of the largest, so that no power of them overflows."""
    peaks = double_lanes(0)
    for start in range(0, rows.dim, LANES):
        prefetch(upcoming + start * rows.item_bytes)
        gaps = _lanes_from(rows, vector, rows.item_bytes, start) - load(target.values + start)
        gaps = magnitude(scaled(rows, gaps, start))
        store(target.spare + start, gaps)
        peaks = maximum(peaks, gaps)
    peak, powers = greatest(peaks), 0.0
    if rows.metric == CHEBYSHEV or peak == 0.0:
        return peak
    for coordinate in range(rows.dim):
        powers += (target.spare[coordinate] / peak) ** rows.power
    return peak * powers ** (1.0 / rows.power)


@routine
def _arc(rows: Rows, target: Target, vector: Bytes) -> float:
    """The haversine formula. Past a quarter turn it loses digits, so there it is taken to the target's antipode."""
    store(target.spare, _coordinates(rows, vector, rows.item_bytes, 0, 2))
    latitude, across = target.spare[0], 0.5 * (target.spare[1] - target.longitude)
    cosines = math.cos(latitude) * target.latitude_cosine
    haversine = math.sin(0.5 * (latitude - target.latitude)) ** 2 + cosines * math.sin(across) ** 2
    if haversine <= 0.5:
        return 2.0 * math.asin(math.sqrt(max(haversine, 0.0)))
    haversine = math.sin(0.5 * (latitude + target.latitude)) ** 2 + cosines * math.cos(across) ** 2
    return 2.0 * math.acos(math.sqrt(max(haversine, 0.0)))


@inline
def squared_length(rows: Rows, distance: float) -> float:
    """The most that two targets within this distance can be apart, in squared Euclidean distance.

    Under cosine that is once they are normalised. Under `dot` it is the distance itself, for the caller to scale.
    """
    if rows.metric == COSINE:
        return 2.0 * distance + 1e-13
    if rows.metric == HAVERSINE:
        distance = 2.0 * math.sin(0.5 * distance) + 2e-15 if distance < math.pi else distance
    return (distance * rows.stretch) ** 2 if rows.stretch else distance


@routine
def distance_under(rows: Rows, metric: int, target: Target, row: int, upcoming_row: int) -> float:
    """It loads `upcoming_row` into the cache as it goes."""
    vector, upcoming = vector_of(rows, row), vector_of(rows, upcoming_row)
    if metric > MANHATTAN:
        prefetch(upcoming)
        return _arc(rows, target, vector) if metric == HAVERSINE else _minkowski(rows, target, vector, upcoming)
    return _summed(rows, metric, target, (vector, vector), (upcoming, upcoming), False)[0]


@inline
def distance_to(rows: Rows, target: Target, row: int, upcoming_row: int) -> float:
    return distance_under(rows, rows.metric, target, row, upcoming_row)


@inline
def rows_ahead(rows: Rows) -> int:
    """How many rows before its turn a row should start loading."""
    return min(_BYTES_AHEAD // rows.row_bytes + 1, 12)


@routine
def _two_distances(rows: Rows, target: Target, vectors: Pair, upcoming: Pair) -> tuple[float, float]:
    return _summed(rows, rows.metric, target, vectors, upcoming, True)


@routine
def distances_to(rows: Rows, target: Target, listed: Longs, count: int, distances: Doubles) -> None:
    """`distance_to` each of a list of rows."""
    ahead, last = rows_ahead(rows), count - 1
    # With wide registers one row's steps would each wait for the last. With narrow ones two rows' sums would not fit.
    paired = count & -2 if ONE_REGISTER and rows.metric <= MANHATTAN else 0
    for place in range(0, paired, 2):
        vectors = vector_of(rows, listed[place]), vector_of(rows, listed[place + 1])
        later = min(place + 1 + ahead, last)
        upcoming = vector_of(rows, listed[later - 1]), vector_of(rows, listed[later])
        distances[place], distances[place + 1] = _two_distances(rows, target, vectors, upcoming)
    for place in range(paired, count):
        distances[place] = distance_to(rows, target, listed[place], listed[min(place + ahead, last)])
