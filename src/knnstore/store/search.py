"""Searches on one view. Each checks its arguments, and gives rows and distances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knnstore import index
from knnstore.errors import InputError, StateError
from knnstore.storage import Settings, View
from knnstore.store import lookup
from knnstore.store.settings import awaits_scale
from knnstore.values.arguments import checked_accuracy, checked_k, checked_radius
from knnstore.values.options import SearchOptions
from knnstore.values.vectors import as_queries, checked_rows


def nearest(
    searcher: "index.Searcher",
    view: View,
    Q: Any,
    k: Any,
    recall: Any = None,
    rho: Any = None,
    where: Any = None,
    among: Any = None,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Rows (n, k), distances (n, k), and whether Q was one vector."""
    records = view.records
    settings = records.settings
    queries, is_single = as_queries(
        Q if type(Q) is np.ndarray else lookup.by_name(view, Q), settings.dim, settings.dtype
    )
    k = checked_k(k)
    recall, rho = checked_accuracy(recall, rho, settings.metric)
    selection = None if where is None and among is None else lookup.selection(view, where, among)
    matches = records.live if selection is None else len(selection.rows)
    if not matches or not len(queries):
        return *_nothing_found(queries, settings, min(k, matches)), is_single
    rows, distances = searcher.planner(view, selection).nearest(queries, k, recall, rho)
    return rows, distances, is_single


def repeater(searcher: "index.Searcher", view: View, k: Any, recall: Any) -> Callable[[Any], Any]:
    """An unfiltered search that has just succeeded on this view, checked and planned for the next lone vector."""
    return searcher.planner(view, None).for_one_vector(int(k), checked_accuracy(recall, None, "")[0])


def nearest_others(
    searcher: "index.Searcher", view: View, own: np.ndarray, k: Any, options: SearchOptions
) -> tuple[np.ndarray, np.ndarray]:
    """The k nearest to each stored row, leaving the row itself out."""
    k, records = checked_k(k), view.records
    if checked_options(options).get("rho") is None:
        # The point itself is a sure find among the k + 1, so it must not count towards the target.
        recall = checked_accuracy(options.get("recall"), None, records.settings.metric)[0]
        options = {**options, "recall": (k * recall + 1) / (k + 1)}
    rows, distances, _ = nearest(searcher, view, records.vectors[own], k + 1, **options)
    # A row is missing from its own list if it has many duplicates or fails the filter; the farthest goes instead.
    is_own = rows == own[:, None]
    kept = np.argsort(is_own, axis=1, kind="stable")[:, : min(k, rows.shape[1] - int(is_own.any()))]
    return np.take_along_axis(rows, kept, axis=1), np.take_along_axis(distances, kept, axis=1)


def within_radius(
    searcher: "index.Searcher", view: View, Q: Any, radius: Any, where: Any, among: Any
) -> tuple[list[tuple[np.ndarray, np.ndarray]], bool]:
    settings = view.records.settings
    queries, is_single = as_queries(lookup.by_name(view, Q), settings.dim, settings.dtype)
    radius, selection = checked_radius(radius, settings.metric), lookup.selection(view, where, among)
    if view.records.live and len(queries):
        return searcher.planner(view, selection).within(queries, radius), is_single
    return list(zip(*_nothing_found(queries, settings, 0), strict=True)), is_single


def hashable_vectors(view: View, X: Any) -> tuple[np.ndarray, bool]:
    settings = view.records.settings
    if settings.dim is None or awaits_scale(settings):
        raise StateError("the store has no buckets before its first batch")
    vectors, is_single = as_queries(lookup.by_name(view, X), settings.dim, settings.dtype)
    return checked_rows(vectors, settings.dtype, settings.metric, settings.scale), is_single


def checked_options(options: SearchOptions) -> SearchOptions:
    for name in options:
        if name not in SearchOptions.__optional_keys__:
            raise InputError(f"unknown option {name!r}; a search takes recall, rho, where and among")
    return options


def _nothing_found(queries: np.ndarray, settings: Settings, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The result when there are no points or no queries. No kernel runs, so bad values are refused here."""
    checked_rows(queries, settings.dtype, settings.metric, settings.scale)
    return np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
