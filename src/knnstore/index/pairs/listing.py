"""All pairs in one sorted list, unless they are too many."""

import numpy as np

from knnstore.errors import InputError
from knnstore.index.pairs.join import Join
from knnstore.values import limits

_FORECAST_FROM = 100  # times fewer pairs than the limit
_THINNING = 16  # one row in so many is tried for a forecast


def listed_pairs(join: Join, radius: float, recall: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows in order of insertion; and by places among those, the pairs' left and right ends, and distances."""
    in_order = join.records.in_insertion_order(join.rows)
    places = np.empty(join.records.rows, np.int64)
    places[in_order] = np.arange(len(in_order))
    keys, distances = [np.zeros(0, np.int64)], [np.zeros(0)]
    held, is_forecast, most = 0, False, limits.MAX_PAIRS
    for left, right, measured in join.batches(radius, recall):
        left, right = places[left], places[right]
        keys.append(np.minimum(left, right) << 32 | np.maximum(left, right))
        distances.append(measured)
        held += len(left)
        if held > most // _FORECAST_FROM and not is_forecast:
            is_forecast = True
            _forecast(join, radius)
        if held > most + most // 4:
            held = _merge(keys, distances, radius)
    _merge(keys, distances, radius)
    return in_order, keys[0] >> 32, np.bitwise_and(keys[0], 0xFFFFFFFF, out=keys[0]), distances[0]


def _forecast(join: Join, radius: float) -> None:
    """Refuse at once what a sample shows to be far too many."""
    count = len(join.rows)
    if count * (count - 1) // 2 > limits.MAX_PAIRS:
        seen = 0
        for left, _, _ in join.sample(count // _THINNING).batches(radius, 1.0):
            if (seen := seen + len(left)) * _THINNING**2 > 1.5 * limits.MAX_PAIRS:
                raise _refusal(radius)


def _merge(keys: list[np.ndarray], distances: list[np.ndarray], radius: float) -> int:
    """Leave one sorted array in each list, without repeats, and return its length. Few copies are alive at a time."""
    keys[:] = [np.concatenate(keys)]
    order = np.argsort(keys[0])
    keys[0] = keys[0][order]
    is_new = np.append(True, keys[0][1:] != keys[0][:-1])[: len(order)]
    if np.count_nonzero(is_new) > limits.MAX_PAIRS:
        raise _refusal(radius)
    keys[0], order = keys[0][is_new], order[is_new]
    distances[:] = [np.concatenate(distances)]
    distances[0] = distances[0][order]
    return len(order)


def _refusal(radius: float) -> InputError:
    return InputError(
        f"more than {limits.MAX_PAIRS:,} pairs lie within {radius:g}, which is the limit; "
        "use a smaller radius or a filter, or duplicates(), which gives groups of any size"
    )
