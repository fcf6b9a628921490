"""`Store.search` in full: from its arguments to `Neighbors`, without a transaction where none is needed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from knnstore import index
from knnstore.errors import InputError
from knnstore.storage import Folder, View
from knnstore.storage.view import SnapshotNeededError
from knnstore.store import keywords, lookup
from knnstore.store.search import Asked, nearest, repeater


def answer(
    folder: Folder, searcher: "index.Searcher", Q: Any, text: Any, k: Any, asked: Asked, include: tuple[str, ...]
) -> Any:
    if Q is None and text is None:
        raise InputError("search needs a vector, text=, or both")
    if isinstance(Q, str):
        raise InputError("a query must be an array of numbers, as a store embeds nothing; give words as text=")
    # An iterator would be used up if the first attempt had to be repeated.
    if hasattr(text, "__next__") or hasattr(asked.among, "__next__") or hasattr(asked.exclude, "__next__"):
        text, *lists = (list(each) if isinstance(each, Iterator) else each for each in (text, *asked))
        asked = Asked(*lists)
    cached: Any = folder.cached_view() if asked.group_by is None else None
    if cached is not None:
        with suppress(SnapshotNeededError):
            found = _neighbors(searcher, cached, Q, text, k, asked, include)
            if text is asked.where is asked.among is asked.rho is None and found.ids.ndim == 1 and len(found.ids):
                cached.last_search = k, asked.recall, repeater(searcher, cached, k, asked.recall)
            return found
    with folder.read() as view:
        found = _neighbors(searcher, view, Q, text, k, asked, include)
        folder.cache(view)
    return found


def _neighbors(
    searcher: "index.Searcher", view: View, Q: Any, text: Any, k: Any, asked: Asked, include: tuple[str, ...]
) -> Any:
    if text is None:
        rows, distances, is_single = nearest(searcher, view, Q, k, asked)
    elif Q is not None:
        rows, distances, is_single = keywords.hybrid(searcher, view, Q, keywords.checked_texts(view, text), k, asked)
    else:
        rankings = keywords.matching(searcher, view, keywords.checked_texts(view, text), k, asked)
        found = [lookup.neighbors(view.records, *ranking, include) for ranking in rankings]
        return found[0] if isinstance(text, str) else found
    if is_single:
        rows, distances = rows[0], distances[0]
    return lookup.neighbors(view.records, rows, distances, include)
