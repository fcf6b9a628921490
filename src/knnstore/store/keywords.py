"""Searches by keywords on one view, alone or fused with those by vectors."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from knnstore import index
from knnstore.errors import InputError, StateError
from knnstore.storage import Selection, View
from knnstore.storage.view import SnapshotNeededError
from knnstore.store import lookup
from knnstore.store.search import Asked, nearest, stacked
from knnstore.store.thinning import Ranking, thinning_for
from knnstore.values.arguments import checked_accuracy, checked_k
from knnstore.values.messages import counted, shown


def checked_texts(view: View, text: Any) -> list[str]:
    if view.records.settings.text is None:
        raise StateError('the store has no text field; name one with rebuild(text="field"), or when creating it')
    if isinstance(text, str):
        return [text]
    if not isinstance(text, Iterable) or isinstance(text, bytes | Mapping | Set) or getattr(text, "ndim", 1) != 1:
        raise InputError(f"text must be a string, or a list with one for each query, not {shown(text)}")
    return text.to_pylist() if hasattr(text, "to_pylist") else list(text)


def lone_text(searcher: "index.Searcher", view: Any, text: Any, k: Any) -> Ranking | None:
    """The short way for one text and no options, on a cached view. None if it takes the long one."""
    if type(text) is not str or view.records.settings.text is None:
        return None
    try:
        return searcher.keywords(view, None).best(text, checked_k(k))
    except SnapshotNeededError:
        return None


def matching(searcher: "index.Searcher", view: View, texts: list[str], k: Any, asked: Asked) -> list[Ranking]:
    """For each text, the best k of the points that have a word of it. This is exact at any `recall`."""
    k, selection = checked_k(k), lookup.selection(view, asked.where, asked.among)
    thinning = thinning_for(view, asked.exclude, asked.group_by, asked.per_group)
    checked_accuracy(asked.recall, asked.rho, "")

    def fetch(places: Iterable[int], depth: int, chosen: Selection | None, share: float) -> list[Ranking]:
        keywords = searcher.keywords(view, chosen)
        return [keywords.best(texts[place], depth) for place in places]

    if thinning is None:
        return fetch(range(len(texts)), k, selection, 1)
    return thinning.rankings(fetch, len(texts), k, selection)


def hybrid(
    searcher: "index.Searcher", view: View, Q: Any, texts: list[str], k: Any, asked: Asked
) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `nearest`, with minus the fused score for a distance."""
    k, records = checked_k(k), view.records
    grouping = thinning_for(view, None, asked.group_by, asked.per_group)
    depth, ungrouped = index.fusion_depth(k), asked._replace(group_by=None, per_group=1)
    near, _, is_single = nearest(searcher, view, Q, depth, ungrouped)
    if len(near) != len(texts):
        raise InputError(f"got {counted(len(near), 'vector')} and {counted(len(texts), 'text')}; give one of each")
    if not texts:
        return near[:, :k], np.empty(near[:, :k].shape), is_single
    matched = matching(searcher, view, texts, depth, ungrouped)
    pairs = [(rows, words[0]) for rows, words in zip(near, matched, strict=True)]

    def fused(pair: tuple[np.ndarray, ...]) -> Ranking:
        if grouping is None:
            return index.fused(records, pair, k)
        return grouping.thinned(index.fused(records, pair, sum(map(len, pair))), k)

    found = list(map(fused, pairs))
    if near.shape[1] == depth and (short := [at for at, (rows, _) in enumerate(found) if len(rows) < k]):
        # A few groups fill both lists, so each list goes on with the best of the other groups.
        near, matched = nearest(searcher, view, Q, k, asked)[0], matching(searcher, view, texts, k, asked)
        for at in short:
            found[at] = fused(tuple(map(_continued, pairs[at], (near[at], matched[at][0]))))
    return *stacked(found), is_single


def _continued(rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.append(rows, more[~np.isin(more, rows)])
