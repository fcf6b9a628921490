"""Searches on one view. Each checks its arguments, and gives rows and distances."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from knnstore import index
from knnstore.errors import StateError
from knnstore.storage import Selection, Settings, View
from knnstore.storage.view import SnapshotNeededError
from knnstore.store import lookup
from knnstore.store.settings import awaits_scale
from knnstore.store.thinning import Fetch, Ranking, stricter, thinning_for
from knnstore.values import filters
from knnstore.values.arguments import checked_accuracy, checked_k, checked_options, checked_radius
from knnstore.values.options import GroupedOptions
from knnstore.values.progress import advance, is_watched

_REPORTED_QUERIES = 4096
_ALL = slice(None)


class Asked(NamedTuple):
    """The options of a search, as the caller gave them."""

    recall: Any = None
    rho: Any = None
    where: Any = None
    among: Any = None
    exclude: Any = None
    group_by: Any = None
    per_group: Any = 1


def nearest(
    searcher: "index.Searcher", view: View, Q: Any, k: Any, asked: Asked, own: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Rows (n, k), distances (n, k), and whether Q was one vector. `own` has a row that each query leaves out."""
    records = view.records
    settings = records.settings
    queries, is_single = lookup.queries(view, Q)
    k, (recall, rho) = checked_k(k), checked_accuracy(asked.recall, asked.rho, settings.metric)
    selection = lookup.selection(view, asked.where, asked.among)
    thinning = thinning_for(view, asked.exclude, asked.group_by, asked.per_group)
    matches = records.live if selection is None else selection.count
    if not matches or not len(queries):
        return *nothing_found(queries, settings, min(k, matches)), is_single

    def search(part: slice) -> Ranking:
        if thinning is None:
            return searcher.planner(view, selection).nearest(queries[part], k, recall, rho)
        some = queries[part]
        fetch = vector_fetch(lambda chosen: searcher.planner(view, chosen), some, recall, rho)
        return stacked(thinning.rankings(fetch, len(some), k, selection, None if own is None else own[part].tolist()))

    if len(queries) <= _REPORTED_QUERIES or not is_watched():
        return *search(_ALL), is_single
    found = []
    for start in range(0, len(queries), _REPORTED_QUERIES):
        found.append(search(slice(start, start + _REPORTED_QUERIES)))
        advance("Searching", len(found[-1][0]), len(queries))
    return *stacked([pair for rows, distances in found for pair in zip(rows, distances, strict=True)]), is_single


def vector_fetch(planner: Callable[[Selection | None], Any], queries: np.ndarray, recall: float, rho: float) -> Fetch:
    def fetch(places: list[int], depth: int, selection: Selection | None, share: float) -> Iterable[Ranking]:
        some = queries if len(places) == len(queries) == 1 else queries[places]
        rows, distances = planner(selection).nearest(some, depth, stricter(recall, share), rho)
        return [(rows[0], distances[0])] if len(places) == 1 else zip(rows, distances, strict=True)

    return fetch


def stacked(rankings: list[Ranking]) -> Ranking:
    """As two matrices, cut to the shortest."""
    if len(rankings) == 1:
        return rankings[0][0][None], rankings[0][1][None]
    width = min(len(rows) for rows, _ in rankings)
    return np.array([rows[:width] for rows, _ in rankings]), np.array([far[:width] for _, far in rankings])


def repeater(searcher: "index.Searcher", view: View, k: Any, recall: Any) -> Callable[[Any], Any]:
    """An unfiltered search that has just succeeded on this view, checked and planned for the next lone vector."""
    return searcher.planner(view, None).for_one_vector(int(k), checked_accuracy(recall, None, "")[0])


def lone_filtered(searcher: "index.Searcher", view: Any, Q: Any, k: Any, recall: Any, where: Any) -> Ranking | None:
    """The short way for one dense vector and a filter, on a cached view. None if it takes the long one."""
    kind = view.records.settings.kind
    if type(Q) is not np.ndarray or Q.ndim != 1 or kind.name != "dense" or type(where) is not dict or not where:
        return None
    queries, k, recall = kind.queries(Q)[0], checked_k(k), checked_accuracy(recall, None, "")[0]
    try:
        selection = view.select(filters.parse(where), None)
        return searcher.nearest_among(view, selection, queries, k, recall) if selection.count else None
    except SnapshotNeededError:
        return None


def nearest_others(
    searcher: "index.Searcher", view: View, own: np.ndarray, k: Any, options: GroupedOptions
) -> tuple[np.ndarray, np.ndarray]:
    """The k nearest to each stored row, leaving the row itself out."""
    k, records, asked = checked_k(k), view.records, Asked(**checked_options(options, GroupedOptions))
    if asked.group_by is not None:  # the point must not take a place in its group
        return nearest(searcher, view, lookup.OwnQueries(own), k, asked, own)[:2]
    if asked.rho is None:
        # The point itself is a sure find among the k + 1, so it must not count towards the target.
        recall = checked_accuracy(asked.recall, None, records.settings.metric)[0]
        asked = asked._replace(recall=(k * recall + 1) / (k + 1))
    rows, distances, _ = nearest(searcher, view, lookup.OwnQueries(own), k + 1, asked)
    # A row is missing from its own list if it has many duplicates or fails the filter; the farthest goes instead.
    is_own = rows == own[:, None]
    kept = np.argsort(is_own, axis=1, kind="stable")[:, : min(k, rows.shape[1] - int(is_own.any()))]
    return np.take_along_axis(rows, kept, axis=1), np.take_along_axis(distances, kept, axis=1)


def within_radius(
    searcher: "index.Searcher", view: View, Q: Any, radius: Any, asked: Asked
) -> tuple[list[Ranking], bool]:
    settings = view.records.settings
    queries, is_single = lookup.queries(view, Q)
    radius, selection = checked_radius(radius, settings.metric), lookup.selection(view, asked.where, asked.among)
    thinning = thinning_for(view, asked.exclude)
    if not view.records.live or not len(queries):
        return list(zip(*nothing_found(queries, settings, 0), strict=True)), is_single
    found = searcher.planner(view, selection).within(queries, radius)
    return found if thinning is None else [thinning.thinned(ranking, len(ranking[0])) for ranking in found], is_single


def with_buckets(view: View) -> View:
    if (kind := view.records.settings.kind).name != "dense":
        raise StateError(f"only dense vectors have buckets to look at, and this store holds {kind.noun}")
    return view


def hashable_vectors(view: View, X: Any) -> tuple[np.ndarray, bool]:
    settings = with_buckets(view).records.settings
    if settings.dim is None or awaits_scale(settings):
        raise StateError("the store has no buckets before its first batch")
    vectors, is_single = lookup.queries(view, X)
    settings.kind.check_queries(vectors)
    return vectors, is_single


def nothing_found(queries: Any, settings: Settings, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The result when there are no points or no queries. No kernel runs, so bad values are refused here."""
    settings.kind.check_queries(queries)
    return np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
