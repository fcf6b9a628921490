"""Exact search in few dimensions, through trees of bounding boxes.

A *leaf* has sixteen points, axis by axis, and then their rows. A *node* has sixteen boxes: their least values on each
axis, then minus their greatest. Empty lanes hold infinity. A tree is its root, two more levels of nodes (*branches*
and *twigs*), and then its leaves.
"""

import math

from knnstore.kernels.distances import is_eligible, set_target, squared_length, vector_of
from knnstore.kernels.flat_scan import offer_range
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    LANES,
    at_most,
    double_lanes,
    first_set,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Longs, Struct, as_bytes, as_ints, prefetch, prefetch_span
from knnstore.kernels.partition import partition
from knnstore.kernels.projector import Projector, centre
from knnstore.kernels.top_k import COMPLETE, NO_ROW, SHORT, Nearest, Request, clear, keep, offer, sort, use_results

TREE_SIZE = LANES**4  # points, at most

_NONE = -1
_FAR = 1e300  # beyond every real squared distance, yet short of an empty lane's
_SAMPLE = 32  # points of a range that choose its axis


class Tree(Struct):
    root: Doubles
    size: int


class BoxSearch(Struct):
    """The trees, and one thread's scratch. A *gap* is a squared Euclidean distance."""

    axes: int
    trees: Tree
    tree_count: int
    tree_boxes: Doubles  # as nodes
    indexed: int
    request: Request
    projector: Projector  # its `centred` is the query
    nearest: Nearest
    by_gap: Nearest  # has one place more
    is_measuring: bool  # rows go straight to `nearest`
    limit: float  # on gaps
    gaps: Doubles  # a vector for each level and for a leaf, then one value for each tree


@inline
def _tiles_for(count: int) -> int:
    return (count + LANES - 1) // LANES


@inline
def _leaf_size(search: BoxSearch) -> int:
    return search.axes * LANES + LANES // 2


@inline
def _bound(search: BoxSearch, nodes: Doubles, node: int, gaps: Doubles) -> None:
    axes, point, sums = search.axes, search.projector.centred, double_lanes(0)
    lows = nodes + node * 2 * axes * LANES
    for axis in range(axes):
        below, above = load(lows + axis * LANES) - point[axis], load(lows + (axes + axis) * LANES) + point[axis]
        outside = maximum(maximum(below, above), 0.0)
        sums = multiply_add(outside, outside, sums)
    store(gaps, sums)


@inline
def _take_nearest(gaps: Doubles, count: int, limit: float) -> int:
    """The position of the least gap within the limit, or _NONE. `count` also keeps a damaged box from misleading."""
    lows = load(gaps)
    for start in range(LANES, count, LANES):
        lows = minimum(load(gaps + start), lows)
    if at_most(lows, limit):
        lowest = least(lows)
        for start in range(0, count, LANES):
            lanes = at_most(load(gaps + start), lowest)
            if lanes and start + first_set(lanes) < count:
                gaps[start + first_set(lanes)] = math.inf
                return start + first_set(lanes)
    return _NONE


@routine
def _limit_for(search: BoxSearch, distance: float) -> float:
    """No row within this distance has a greater gap, whatever was rounded away."""
    reach = math.sqrt(squared_length(search.request.rows, distance)) * (1.0 + 1e-14)
    reach += 1e-15 * search.projector.lengths[0] + 1e-140
    return min(reach * reach, _FAR)


@routine
def _scan_leaf(search: BoxSearch, leaf: Doubles) -> None:
    rows, by_gap, point, sums = search.request.rows, search.by_gap, search.projector.centred, double_lanes(0)
    for axis in range(search.axes):
        offsets = load(leaf + axis * LANES) - point[axis]
        sums = multiply_add(offsets, offsets, sums)
    gaps, members, lanes = search.gaps + 3 * LANES, as_ints(leaf + search.axes * LANES), at_most(sums, search.limit)
    store(gaps, sums)
    while lanes:
        lane, lanes = first_set(lanes), lanes & lanes - 1
        row = members[lane]
        if not (gaps[lane] <= search.limit and 0 <= row < search.indexed and is_eligible(rows, row)):
            continue
        if search.is_measuring:
            offer(rows, search.projector.target, search.nearest, row, row)
            search.limit = _limit_for(search, search.nearest.distances[0])
            continue
        prefetch(vector_of(rows, row))
        keep(rows, by_gap, gaps[lane], row)
        if by_gap.rows[0] != NO_ROW:  # just under the last gap, so that copies of a point are passed over
            search.limit = by_gap.distances[0] * (1.0 - 1e-15) - 1e-300


@inline
def _scan_leaves(search: BoxSearch, leaves: Doubles, count: int, gaps: Doubles) -> None:
    """Each next leaf loads while one is scanned."""
    size, leaf = _leaf_size(search), _take_nearest(gaps, count, search.limit)
    while leaf != _NONE:
        following = _take_nearest(gaps, count, search.limit)
        prefetch_span(as_bytes(leaves + max(following, 0) * size), 8 * size)
        _scan_leaf(search, leaves + leaf * size)
        leaf = following


@routine
def _scan_tree(search: BoxSearch, tree: Tree) -> None:
    """Depth first, and the nearest box first."""
    node_size, leaf_count = 2 * search.axes * LANES, _tiles_for(tree.size)
    twig_count, branch_count = _tiles_for(leaf_count), _tiles_for(_tiles_for(leaf_count))
    branches = tree.root + node_size
    twigs = branches + branch_count * node_size
    leaves = twigs + twig_count * node_size
    branch_gaps, twig_gaps, leaf_gaps = search.gaps, search.gaps + LANES, search.gaps + 2 * LANES
    _bound(search, tree.root, 0, branch_gaps)
    for _ in range(branch_count):
        branch = _take_nearest(branch_gaps, branch_count, search.limit)
        if branch == _NONE:
            break
        _bound(search, branches, branch, twig_gaps)
        for _ in range(LANES):
            lane = _take_nearest(twig_gaps, min(twig_count - branch * LANES, LANES), search.limit)
            if lane == _NONE:
                break
            _bound(search, twigs, branch * LANES + lane, leaf_gaps)
            first = (branch * LANES + lane) * LANES
            _scan_leaves(search, leaves + first * _leaf_size(search), min(leaf_count - first, LANES), leaf_gaps)


@routine
def _scan_trees(search: BoxSearch, distance: float, is_measuring: bool) -> None:
    search.is_measuring, search.limit, gaps = is_measuring, _limit_for(search, distance), search.gaps + 4 * LANES
    for node in range(_tiles_for(search.tree_count)):
        _bound(search, search.tree_boxes, node, gaps + node * LANES)
    for _ in range(search.tree_count):
        tree = _take_nearest(gaps, search.tree_count, search.limit)
        if tree == _NONE:
            break
        _scan_tree(search, search.trees + tree)


@routine
def _search(search: BoxSearch) -> None:
    """The k least gaps are the answer, unless the next could be as near: in a tie, or under `manhattan`."""
    request, nearest, by_gap, target = search.request, search.nearest, search.by_gap, search.projector.target
    rows = request.rows
    clear(by_gap, math.inf)
    _scan_trees(search, request.radius, False)
    clear(nearest, request.radius)
    for place in range(1, by_gap.k):
        if by_gap.rows[place] >= 0:
            offer(rows, target, nearest, by_gap.rows[place], by_gap.rows[place])
    offer_range(rows, target, nearest, search.indexed, rows.count)
    kth = nearest.distances[0]
    if by_gap.distances[0] <= _limit_for(search, kth):
        clear(nearest, kth)
        offer_range(rows, target, nearest, search.indexed, rows.count)
        _scan_trees(search, kth, True)


@kernel
def search_boxes(
    search: BoxSearch, request: Request, queries: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    rows, projector, outcome = request.rows, search.projector, COMPLETE
    search.request, search.by_gap.k = request, request.k + 1
    for query in range(count):
        if not set_target(rows, projector.target, queries + query * rows.query_bytes):
            return query
        projector.lengths[0] = centre(rows, projector, True)
        use_results(search.nearest, found, distances, request.k, query)
        _search(search)
        if not sort(rows, search.nearest):
            outcome = SHORT
    return outcome


@inline
def _widest_axis(points: Doubles, stride: int, axes: int, order: Longs, start: int, end: int) -> int:
    widest, width = 0, 0.0
    for axis in range(axes):
        low, high = math.inf, -math.inf
        for place in range(start, end, max((end - start) // _SAMPLE, 1)):
            value = points[order[place] * stride + axis]
            low, high = min(low, value), max(high, value)
        if high - low > width:
            widest, width = axis, high - low
    return widest


@kernel
def halve_ranges(points: Doubles, stride: int, axes: int, order: Longs, keys: Doubles, count: int, half: int) -> None:
    """One level of a k-d tree: in each range of twice `half` places, the lower points on its widest axis come first."""
    for middle in range(half, count, 2 * half):
        start, end = middle - half, min(middle + half, count)
        axis = _widest_axis(points, stride, axes, order, start, end)
        for place in range(start, end):
            keys[place] = points[order[place] * stride + axis]
        while start < middle < end:
            cut = partition(keys, order, start, end)
            if cut == start:
                break
            start, end = (cut, end) if cut <= middle else (start, cut)
