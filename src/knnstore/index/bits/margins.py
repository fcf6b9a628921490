"""How far beyond the nearest centre a search must look to reach a recall.

A true neighbour is found if its tile has a cluster within the margin. So exact searches tell the margin that each
neighbour needs, and the margin for a recall is a quantile of those, on the hardest of several kinds of query.

On some data, a query needs a wider margin the more its least score leads the mean one. So margins are in units of that
lead, to whichever of a few powers reads the fewest tiles.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from knnstore.index.bits.opened import OpenedTiles
from knnstore.index.bits.tiles import offset_room
from knnstore.index.flat import kernel_rows
from knnstore.index.threads import in_parallel
from knnstore.kernels.bit_router import score_queries
from knnstore.kernels.bit_tiles import TILE_ROWS, BitQuery

KS = (1, 10, 100)
MARGINS = "lead_margins"  # in the summary

_QUERIES = 512  # of each kind
_DEPTH = 160
_MISSES = 2 ** (np.arange(71) / 8) / _QUERIES
_CAUTION = 1 / 3  # trials must reach the target to this power: they are few, and some regions are harder
_POWERS = np.array([0, 0.5, 1])
_NOISE = 0.15  # the share of bits that are flipped
_LATEST_SHARE = 1 / 32


class Margin(NamedTuple):
    k: int  # the calibrated one that serves
    width: float
    power: float
    share: float  # of the tiles


def calibrate(opened: OpenedTiles, given: np.ndarray | None, threads: int | None) -> dict[str, np.ndarray]:
    """For each k and each share of misses: the margin, its power, and the share of tiles that own rows read."""
    assert opened.blocks is not None
    records, slots, ends = opened.records, opened.blocks.rows(), opened.blocks.sizes.cumsum()
    tile_of = np.zeros(records.rows, np.int32)
    tile_of[slots] = np.arange(len(slots)) // TILE_ROWS
    edges = np.arange(0, len(slots), TILE_ROWS)
    firsts, lasts = (ends.searchsorted(at, "right") for at in (edges, np.minimum(edges + TILE_ROWS, len(slots)) - 1))
    margins = np.zeros((len(KS), len(_POWERS), len(_MISSES)))
    usual: list[np.ndarray] = []
    for queries, parents in _trial_queries(opened, given):
        found, distances, scores, leads = _search(opened, queries, threads)
        units = leads[:, None] ** _POWERS[:, None, None]
        by_tile = np.minimum(np.minimum.reduceat(scores, firsts, axis=1), scores[:, lasts])
        counts = np.ones(found.shape, bool)
        if parents is not None:  # a query from elsewhere has neither those nor their near copies for neighbours
            counts = (found != parents[:, :1]) & (found != parents[:, 1:]) & (2 * distances >= distances[:, -1:])
        ranks, needed = np.where(counts, counts.cumsum(1), _DEPTH), np.take_along_axis(by_tile, tile_of[found], 1)
        for place, k in enumerate(KS):
            nearest = (scores + opened.passed_over(k)).min(1, keepdims=True)
            wanted = np.quantile(((needed - nearest) / units)[:, ranks <= k], 1 - _MISSES, axis=1, method="higher")
            margins[place] = np.maximum(margins[place], wanted.T)
            if len(usual) < len(KS) * len(_POWERS):
                usual.extend(np.sort(gaps, axis=None) for gaps in (by_tile - nearest)[:64] / units[:, :64])
    margins = np.maximum.accumulate(margins)
    each = zip(usual, margins.reshape(-1, len(_MISSES)), strict=True)
    shares = np.reshape([gaps.searchsorted(own, "right") / len(gaps) for gaps, own in each], margins.shape)
    best = shares.argmin(1)
    return {MARGINS: best.choose(margins.swapaxes(0, 1)), "powers": _POWERS[best], "shares": shares.min(1)}


def margin_for(summary: dict[str, Any], k: int, recall: float) -> Margin | None:
    """None if the trials cannot tell."""
    misses = 1 - recall**_CAUTION
    if MARGINS not in summary or k > KS[-1] or misses < _MISSES[0]:
        return None
    place = int(np.searchsorted(KS, k)), int(_MISSES.searchsorted(misses, "right")) - 1
    return Margin(KS[place[0]], *(float(summary[name][place]) for name in (MARGINS, "powers", "shares")))


def _trial_queries(opened: OpenedTiles, given: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Stored rows, the latest of them, noisy and inverted ones, blends of two, random bits, and the user's own.

    Each kind comes with the two rows that each of its queries was made of.
    """
    records = opened.records
    random, live = np.random.default_rng(records.settings.seed), records.live_rows()

    def mask(share: float) -> np.ndarray:
        return records.settings.kind.stored(random.random((_QUERIES, records.settings.dim or 0), np.float32) < share)

    parents = random.choice(live, (_QUERIES, 2))
    latest = random.choice(live[-int(_LATEST_SHARE * len(live)) :], (_QUERIES, 1)).repeat(2, 1)
    own, other = records.vectors[parents[:, 0]], records.vectors[parents[:, 1]]
    yield own, parents
    yield records.vectors[latest[:, 0]], latest
    yield own ^ mask(_NOISE), parents
    yield own ^ ((own ^ other) & mask(0.5)), parents
    yield own ^ mask(1), parents
    yield mask(0.5), parents
    if given is not None:
        yield given, None


def _search(opened: OpenedTiles, queries: np.ndarray, threads: int | None) -> tuple[np.ndarray, ...]:
    """The nearest rows, their distances, the scores of all centres, and the leads."""
    tiles, request = opened.tiles, opened.request(kernel_rows(opened.records), _DEPTH)
    found, distances = np.empty((len(queries), _DEPTH), np.int64), np.empty((len(queries), _DEPTH))
    scores, leads = np.empty((len(queries), tiles.centres.count), np.float32), np.empty(len(queries))

    def search(span: slice) -> None:
        opened.search(request, queries[span], found[span], distances[span])
        query = BitQuery(offsets=np.empty(offset_room(tiles.codes), np.int32))
        count = span.stop - span.start
        score_queries(query, tiles.codes, tiles.centres, queries[span], count, scores[span], leads[span])

    in_parallel(search, len(queries), threads, 16, 256)
    return found, distances, scores, leads
