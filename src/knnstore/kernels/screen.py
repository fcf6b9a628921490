"""A flat scan for many queries at once: rough distances pick out the few rows worth measuring properly.

A *strip* holds sixteen queries, one to a lane. Each row gets a *score* against a strip, and is measured for the queries
whose limits that is under. Scores come from dot products in 16 bits, or for `manhattan` and `chebyshev` from gaps in
float32.
"""

import math

from knnstore.kernels.distances import (
    FLOAT32_ERROR,
    Rows,
    Target,
    is_eligible,
    set_target,
    squared_length,
    target_row,
    vector_of,
)
from knnstore.kernels.language.compiler import inline, kernel, routine
from knnstore.kernels.language.lanes import (
    ALL_LANES,
    LANES,
    FloatLanes,
    at_most,
    first_set,
    float_lanes,
    int_lanes,
    load,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    store,
    to_doubles,
    to_floats,
    total,
)
from knnstore.kernels.language.memory import Bytes, Doubles, Floats, Ints, Longs, Struct, as_floats, prefetch_span
from knnstore.kernels.language.products import dot2
from knnstore.kernels.projector import PART_LENGTH, TOGETHER, Projector, centre, four_products, take_target
from knnstore.kernels.top_k import COMPLETE, SHORT, Nearest, Request, clear, first_limit, offer, sort, use_scan_results
from knnstore.values.metrics import CHEBYSHEV, DOT, MANHATTAN


class Screen(Struct):
    """By products, a score is `row_squares + row_steps * (gains * product + biases)`."""

    projector: Projector  # its parts are `block`
    by_gaps: bool
    words: int  # of a narrowed vector,
    pitch: int  # and between those of the block
    nearest: Nearest
    targets: Target
    strips: Ints
    lengths: Doubles  # these five have a value for each lane of each strip
    squares: Doubles
    gains: Doubles
    biases: Doubles
    limits: Doubles
    capacity: int  # rows in a block, a multiple of TOGETHER
    members: Longs
    block: Ints
    row_steps: Doubles
    row_squares: Doubles
    sums: Ints  # a vector for each of TOGETHER rows


@routine
def _narrow(rows: Rows, screen: Screen, place: int) -> None:
    """Make the projector's target the block's vector number `place`."""
    projector, out, squares = screen.projector, screen.block + place * screen.pitch, int_lanes(0)
    if screen.by_gaps:
        screen.row_steps[place] = centre(rows, projector, False) / PART_LENGTH
        for start in range(0, screen.words, LANES):
            store(as_floats(out) + start, to_floats(load(projector.centred + start)))
        return
    step = take_target(rows, projector, False, place) / PART_LENGTH
    for start in range(0, screen.words, LANES):
        squares = dot2(squares, load(out + start), load(out + start))
    screen.row_steps[place], screen.row_squares[place] = step, total(squares) * step * step * (rows.metric != DOT)


@routine
def _fill_block(request: Request, screen: Screen, place: int) -> tuple[int, int]:
    """Take eligible rows from `place` on. Returns how many, and where to go on."""
    rows, size, end = request.rows, 0, request.listed_count or request.rows.count
    while size < screen.capacity and place < end:
        row = request.listed[place] if request.listed_count else place
        place += 1
        if is_eligible(rows, row):
            upcoming = request.listed[min(place, end - 1)] if request.listed_count else place
            target_row(rows, screen.projector.target, row)
            prefetch_span(vector_of(rows, upcoming), rows.row_bytes)
            _narrow(rows, screen, size)
            screen.members[size] = row
            size += 1
    return size, place


@routine
def _set_limit(rows: Rows, screen: Screen, query: int) -> None:
    """No row within the query's k-th distance scores as high, whatever was rounded away. NaN lets every row pass.

    A row's error grows with its length from the mean, which is at most the query's plus their distance.
    """
    distance, length = screen.nearest.distances[0], screen.lengths[query]
    rounding_error = 1e-15 * math.sqrt((screen.targets + query).norm_squared) * rows.scaled
    if screen.by_gaps:
        rounding_error += 2.0 * FLOAT32_ERROR * length + 1e-30
        limit = (distance + rounding_error * math.sqrt(rows.dim)) * (1.0 + (rows.dim + 8) * FLOAT32_ERROR)
        screen.limits[query] = limit if limit < 1e30 else math.nan
    elif rows.metric == DOT:
        screen.limits[query] = distance + 1e-80
    else:
        reach = math.sqrt(max(squared_length(rows, distance), 0.0))
        reach += rounding_error + screen.projector.space.rounding * (2.0 * length + reach) + 1e-140
        screen.limits[query] = reach * reach - screen.squares[query]


@inline
def _add_gap(sums: FloatLanes, gaps: FloatLanes, is_summed: bool) -> FloatLanes:
    return sums + magnitude(gaps) if is_summed else maximum(sums, magnitude(gaps))


@inline
def _four_gaps(screen: Screen, strip: Floats, row: Floats, is_summed: bool) -> None:
    first = second = third = fourth = float_lanes(0)
    pitch, out = screen.pitch, as_floats(screen.sums)
    for _ in range(screen.words):
        values = load(strip)
        first = _add_gap(first, values - row[0], is_summed)
        second = _add_gap(second, values - row[pitch], is_summed)
        third = _add_gap(third, values - row[2 * pitch], is_summed)
        fourth = _add_gap(fourth, values - row[3 * pitch], is_summed)
        strip, row = strip + LANES, row + 1
    store(out, first)
    store(out + LANES, second)
    store(out + 2 * LANES, third)
    store(out + 3 * LANES, fourth)


@inline
def _promising(rows: Rows, screen: Screen, first_query: int, place: int) -> int:
    """A mask with sixteen bits for each of the block's TOGETHER rows from `place` on."""
    strip, vectors, pairs = screen.strips + first_query * screen.words, screen.block + place * screen.pitch, 0
    if rows.metric == MANHATTAN:
        _four_gaps(screen, as_floats(strip), as_floats(vectors), True)
    elif rows.metric == CHEBYSHEV:
        _four_gaps(screen, as_floats(strip), as_floats(vectors), False)
    else:
        four_products(screen.words, strip, 0, vectors, screen.pitch, screen.sums, LANES)
    for member in range(TOGETHER):
        sums = screen.sums + member * LANES
        if screen.by_gaps:
            scores = to_doubles(load(as_floats(sums)))
        else:
            gains, biases = load(screen.gains + first_query), load(screen.biases + first_query)
            scores = multiply_add(to_doubles(load(sums)), gains, biases)
            scores = multiply_add(scores, screen.row_steps[place + member], screen.row_squares[place + member])
        pairs |= at_most(load(screen.limits + first_query), scores) << member * LANES
    return ~pairs


@routine
def _scan_strip(
    request: Request, screen: Screen, first_query: int, count: int, size: int, found: Longs, distances: Doubles
) -> None:
    rows, nearest, lanes = request.rows, screen.nearest, ALL_LANES >> max(first_query + LANES - count, 0)
    for place in range(0, size, TOGETHER):
        pairs = _promising(rows, screen, first_query, place) & lanes * 0x0001000100010001
        while pairs:
            bit, pairs = first_set(pairs), pairs & pairs - 1
            if place + (bit >> 4) < size:
                query, row = first_query + (bit & LANES - 1), screen.members[place + (bit >> 4)]
                use_scan_results(nearest, request, found, distances, query)
                kth = nearest.distances[0]
                offer(rows, screen.targets + query, nearest, row, row)
                if nearest.distances[0] != kth:
                    _set_limit(rows, screen, query)


@routine
def _take_query(rows: Rows, screen: Screen, query: int) -> None:
    projector, spare = screen.projector, screen.projector.target
    projector.target = screen.targets + query
    _narrow(rows, screen, 0)
    projector.target, step = spare, screen.row_steps[0]
    lane = screen.strips + ((query & -LANES) * screen.words + (query & LANES - 1))
    for word in range(screen.words):
        lane[word * LANES] = screen.block[word]
    screen.lengths[query], screen.squares[query] = step * PART_LENGTH, screen.row_squares[0]
    screen.gains[query] = -2.0 * step
    if rows.metric == DOT:
        screen.gains[query], screen.biases[query] = -step, -2.1 * projector.space.rounding * PART_LENGTH**2 * step


@routine
def _set_mean(rows: Rows, screen: Screen, count: int) -> None:
    """Any point among the queries serves. An outlier would widen every margin, so it is the median of three."""
    projector, spare = screen.projector, screen.projector.target
    lows, highs = spare.values, spare.spare
    for third in range(3):
        projector.target = screen.targets + (2 * third + 1) * count // 6
        centre(rows, projector, False)
        for start in range(0, rows.dim, LANES):
            low = high = values = load(projector.centred + start)
            if third:
                low, high = load(lows + start), load(highs + start)
            store(lows + start, minimum(low, values))
            store(highs + start, maximum(high, values))
            if third == 2:
                store(projector.space.mean + start, maximum(low, minimum(high, values)))
    projector.target = spare


@kernel
def scan_screened(
    screen: Screen, request: Request, queries: Bytes, count: int, found: Longs, distances: Doubles
) -> int:
    """The same answers as `scan_flat`. The projector's mean must be zero."""
    rows, place, outcome = request.rows, 0, COMPLETE
    for query in range(count):
        if not set_target(rows, screen.targets + query, queries + query * rows.query_bytes):
            return query
    if rows.metric != DOT:
        _set_mean(rows, screen, count)
    for query in range(count):
        _take_query(rows, screen, query)
        use_scan_results(screen.nearest, request, found, distances, query)
        clear(screen.nearest, first_limit(request, query))
        _set_limit(rows, screen, query)
    while place < (request.listed_count or rows.count):
        size, place = _fill_block(request, screen, place)
        for first_query in range(0, count, LANES):
            _scan_strip(request, screen, first_query, count, size, found, distances)
    for query in range(0 if request.has_guesses else count):
        use_scan_results(screen.nearest, request, found, distances, query)
        if not sort(rows, screen.nearest):
            outcome = SHORT
    return outcome
