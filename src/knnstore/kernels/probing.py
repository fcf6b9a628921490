"""The probing rule: which voronoi buckets an approximate query visits after its leads.

Let K be the squared distance to the k-th best row of a query's leads, and G that to the last lead's centre. A bucket's
*spread* is the mean squared distance of its points from its centre, and S is the last lead's. A bucket's *score* is the
squared distance to its centre, plus `min(pull * K², most_pull)` times its spread: the farther the neighbours, the more
they favour tight buckets. The bucket with the n-th score is visited if that exceeds the last lead's by less than

    reach * max(G * sqrt(K / min(max(S, K), G)), K * min(K / G, steepest))
          * (leads / n) ** (crowding * clip(2 * K / G - 1, 0, 1))

Neighbours that are close compared with the centres cross borders in proportion to their distance: the first term, which
is `sqrt(K * G)` inside a bucket. It grows if they lie far outside: the centres were not made for such rows, as for
unlike rows in the log, which may be in any bucket around. Where neighbours are farther than the centres, the centres
say ever less about them: the second term. Then a crowd of equally near buckets is thinned out.

A query that visits much of the store would meet most points twice. So past its near buckets it reads only their own
points, and reaches farther. That border hardly moves with the reach: calibration counts on more reach losing little.
"""

import math

from knnstore.kernels.language.compiler import inline, routine
from knnstore.kernels.language.lanes import LANES, load, multiply_add, store
from knnstore.kernels.language.memory import Floats, Struct
from knnstore.kernels.least import FAR
from knnstore.kernels.router import Route, Router, count_within, open_nearest, score_opened

_NEAR_BUCKETS = 1 / 8  # of them all. A query that visits so many has opened every group
_MOST_HALVINGS = 16
_LEAST_ELIGIBLE = 0.1


class Rule(Struct):
    """The constants that were fitted to data."""

    pull: float
    most_pull: float
    steepest: float
    crowding: float
    centres_per_visit: float  # so many are scored for each bucket visited, lest a near centre hide in a far group
    own_reach: float  # how many times as far a query goes past its near buckets, for reading only their own points
    eligible_power: float  # of the share of rows that are eligible, which shortens the reach
    margin_power: float  # of the share of the buckets that a query visits, which gives it that many more deviations
    harmless_error: float  # standard deviations by which the k-th distance may exceed its estimate: in any case,
    chance_error: float  # and by chance for k = 1


@inline
def penalty_weight(rule: Rule, kth: float) -> float:
    return min(rule.pull * kth * kth, rule.most_pull)


@inline
def filtered_reach(rule: Rule, reach: float, eligible_share: float) -> float:
    """A filter takes more leads, and the rule counts from the last of them, which overshoots."""
    return reach if eligible_share >= 1.0 else reach * max(eligible_share, _LEAST_ELIGIBLE) ** rule.eligible_power


@inline
def _add_spreads(spreads: Floats, route: Route, start: int, weight: float) -> None:
    for place in range(start, route.score_count, LANES):
        penalties = load(spreads + route.first_buckets[place >> 4])
        store(route.scores + place, multiply_add(penalties, weight, load(route.scores + place)))


@routine
def _score_limit(route: Route, lead_score: float, uncrowded: float, crowding: float, leads: int) -> tuple[float, int]:
    """Solve the rule, whose two sides both depend on the limit."""
    excess, count = 0.6 * uncrowded, 0  # a first guess, right for a crowd of about ten
    for _ in range(3):  # the geometric mean of a guess and what it implies comes quickly near the solution
        count = count_within(route, min(lead_score + excess, FAR))
        excess = math.sqrt(excess * uncrowded * (1.0 + count / leads) ** -crowding)
    return lead_score + excess, count


@inline
def probing_limit(
    rule: Rule,
    router: Router,
    place: int,
    spreads: Floats,
    reach: float,
    kth: float,
    gap: float,
    spread: float,
    lead_score: float,
    leads: int,
) -> tuple[float, float, int]:
    """The greatest score to read whole, the greatest to visit, and about how many buckets the rule asks for.

    The route is left with the scores.
    """
    route, scored = router.routes + place, 0
    uncrowded = reach * max(gap * math.sqrt(kth / min(max(spread, kth), gap)), kth * min(kth / gap, rule.steepest))
    crowding = rule.crowding * min(max(2.0 * kth / gap - 1.0, 0.0), 1.0)
    while True:
        _add_spreads(spreads, route, scored, penalty_weight(rule, kth))
        (limit, count), scored = _score_limit(route, lead_score, uncrowded, crowding, leads), route.score_count
        if not open_nearest(router, place, int(rule.centres_per_visit * (count + leads))):
            break
        score_opened(router)
    most = int(_NEAR_BUCKETS * router.centres.count)
    if count <= most:
        return limit, limit, count
    border, beyond = lead_score, limit
    for _ in range(_MOST_HALVINGS):
        middle = 0.5 * (border + beyond)
        near = count_within(route, min(middle, FAR))
        border, beyond = (middle, beyond) if near <= most else (border, middle)
        if near == most:
            break
    return border, border + rule.own_reach * (limit - border), count
