"""Modelled nanoseconds. Plans rest on these rather than on clocks, so that the same data always gets the same plan."""

THREAD_WORTH = 150_000  # work that pays for waking another thread
PIECE = 500_000_000  # Ctrl-C waits for one piece of a batch

_FLAT_QUERY = 200
_ROW, _ROW_VALUE = 8, 0.1  # a true distance in a flat scan
_SCREEN, _NARROWING = 60_000, 4  # setting one up; and narrowing a row, in true distances
_PAIR, _PAIR_VALUE = 0.6, 0.012  # a rough distance
_LISTED = 1.3  # times that, for rows picked by a filter
_SCATTERED = 3  # and for rows picked by an index

_ROUTING, _ROUTING_VALUE = 2000, 10
_VISIT, _VISIT_VALUE = 45, 0.5
_SIGNS_VALUE, _TILED_VALUE, _SKETCH_VALUE = 0.0045, 0.008, 0.115
_TRAILER_VALUES = 32  # an entry's bounds cost as much as so many coordinates

_BOX_QUERY, _BOX_NEIGHBOUR, _BOX_ROW = 500, 100, 15

_SIGNATURE = 4  # ranking one row of a hyperplane bucket


def flat_scan(rows: float, dim: int, is_listed: bool = False) -> float:
    return _FLAT_QUERY + rows * (_ROW + _ROW_VALUE * dim) * (_LISTED if is_listed else 1)


def batched_scan(rows: float, dim: int, k: int, queries: int) -> float:
    """For each of so many queries, which are screened sixteen at a time."""
    shared = _SCREEN + _NARROWING * flat_scan(rows, dim) + 8 * rows * (_PAIR + _PAIR_VALUE * dim)
    return shared / queries + rows * (_PAIR + _PAIR_VALUE * dim) + flat_scan(k, dim)


def reranking(rows: float, dim: int) -> float:
    return rows * (_ROW + _ROW_VALUE * dim) * _SCATTERED


def routing(queries: int, visits: float, rank: int) -> float:
    return queries * (_ROUTING + _ROUTING_VALUE * rank) + visits * (_VISIT + _VISIT_VALUE * rank)


def exact_scan(sketches: float, rank: int) -> float:
    return sketches * _TILED_VALUE * (rank + _TRAILER_VALUES)


def sign_scan(entries: float, sketches: float, rank: int) -> float:
    return (entries * _SIGNS_VALUE + sketches * _SKETCH_VALUE) * (rank + _TRAILER_VALUES)


def signature_ranking(rows: float) -> float:
    return rows * _SIGNATURE


def bounded_search(usual: float, whole: float, k: int, dim: int) -> float:
    """From the `usual` cost for ten neighbours, and that of scanning all sketches.

    Farther out, more rows lie within a bound's error of the last neighbour.
    """
    growth, scanned = max(k / 32, 1) ** 0.5, min(usual, whole)
    return min(scanned * growth, whole) + (usual - scanned) * growth + reranking(1.5 * k + 15, dim)


def marked_search(bounded: float, whole: float) -> float:
    """A bounded search that only marks rows, which are then measured in their stored order."""
    return whole + max(bounded - whole, 0) / _SCATTERED


def box_search(k: int, rows_per_match: float) -> float:
    return _BOX_QUERY + k * (_BOX_NEIGHBOUR + _BOX_ROW * rows_per_match)


def under_filter(cost: float, rows_per_match: float) -> float:
    """The k-th match is as far away as a later neighbour among all rows, and a search grows with the root of that."""
    return cost * rows_per_match**0.5
