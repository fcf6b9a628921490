"""Pairs and groups of near points on one view, and groups of near texts. Each call checks its arguments."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from knnstore import index
from knnstore.errors import InputError
from knnstore.results import Duplicates, Pairs
from knnstore.storage import View
from knnstore.store import lookup
from knnstore.values.arguments import checked_accuracy, checked_integer, checked_radius
from knnstore.values.messages import shown
from knnstore.values.options import Watcher
from knnstore.values.progress import reporting

TEXT_RADIUS = 0.2


def pairs(searcher: "index.Searcher", view: View, threads: int | None, radius: Any, recall: Any, where: Any) -> Pairs:
    radius, recall = checked_radius(radius, view.records.settings.metric), _checked_recall(recall)
    join = index.Join(searcher, view, lookup.selection(view, where, None), threads)
    rows, left, right, distances = index.listed_pairs(join, radius, recall)
    if len(left) < len(rows):
        return Pairs(view.records.ids(rows[left]), view.records.ids(rows[right]), distances)
    ids = view.records.ids(rows)
    left = ids[left]
    return Pairs(left, ids[right], distances)


def duplicates(
    searcher: "index.Searcher", view: View, threads: int | None, radius: Any, recall: Any, where: Any
) -> Duplicates:
    metric, recall = view.records.settings.metric, _checked_recall(recall)
    if radius is None and metric == "dot":
        raise InputError("under the dot metric a point need not be near its own copy, so a radius must be given")
    join = index.Join(searcher, view, lookup.selection(view, where, None), threads)
    groups, radius = index.point_groups(join, None if radius is None else checked_radius(radius, metric), recall)
    return Duplicates(list(map(view.records.ids, groups)), radius)


def duplicate_texts(
    texts: Iterable[str | None],
    radius: float | None = None,
    *,
    recall: float | None = None,
    threads: int | None = None,
    progress: Watcher = None,
) -> Duplicates:
    """Groups of near-duplicates among texts, by their positions. Empty texts, None and NaN are in no group.

    radius: the largest share of their runs of five characters that two linked texts do not have in common; 0.2 by
    default. Case, accents and punctuation do not count. Each such pair is found with a chance of at least `recall`.

    >>> knnstore.duplicate_texts(["Green tea, loose", "Coffee", "green tea (loose)"]).groups
    [array([0, 2])]
    """
    radius, recall = TEXT_RADIUS if radius is None else checked_radius(radius, "jaccard"), _checked_recall(recall)
    if radius >= 1:
        raise InputError(f"the radius for texts is a share of their shingles, and must be below 1, not {radius:g}")
    threads = None if threads is None else checked_integer(threads, "threads")
    with reporting(progress):
        return Duplicates(index.text_groups(_checked_texts(texts), radius, recall, threads), radius)


def _checked_recall(recall: Any) -> float:
    return checked_accuracy(recall, None, "")[0]


def _checked_texts(texts: Any) -> list[str]:
    if isinstance(texts, str | bytes | Mapping | Set) or not isinstance(texts, Iterable) or hasattr(texts, "columns"):
        raise InputError(f"texts must be a list or a column of strings, not {shown(texts)}")
    texts = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            is_missing = text is None or type(text).__name__ == "NAType" or (isinstance(text, float) and np.isnan(text))
            if not is_missing:
                raise InputError(f"texts must be strings, but the one at position {position} is {shown(text)}")
            texts[position] = ""
    return texts
