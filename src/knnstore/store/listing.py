"""Points without a query: counted, listed, and read a page or a batch at a time."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.results import Points
from knnstore.storage import Records, Selection, View
from knnstore.store import lookup
from knnstore.values.arguments import checked_integer, checked_page
from knnstore.values.ids import as_ids
from knnstore.values.messages import shown

# The last listing of each commit, so that its later pages need no sort.
_last_listing: "weakref.WeakKeyDictionary[Records, tuple[Selection | None, np.ndarray]]" = weakref.WeakKeyDictionary()


def count(view: View, where: Any) -> int:
    selection = lookup.selection(view, where, None)
    return view.records.live if selection is None else selection.count


def page(view: View, where: Any, limit: Any = None, offset: Any = 0) -> np.ndarray:
    """The matching rows, in order of insertion."""
    records, span, selection = view.records, checked_page(limit, offset), lookup.selection(view, where, None)
    if records.is_in_insertion_order:
        return np.arange(*span.indices(records.rows)) if selection is None else selection.rows[span]
    last = _last_listing.get(records)
    if last is None or last[0] is not selection:
        rows = records.live_rows() if selection is None else selection.rows
        last = _last_listing[records] = selection, records.in_insertion_order(rows)
    return last[1][span]


def asked_rows(view: View, ids: Any, where: Any, limit: Any, offset: Any, missing: Any) -> np.ndarray:
    """Those of `Store.get`."""
    if not isinstance(missing, str) or missing not in ("raise", "skip"):
        raise InputError(f'missing must be "raise" or "skip", not {shown(missing)}')
    if ids is None:
        return page(view, where, limit, offset)
    if missing == "raise":
        rows = lookup.find_points(view, ids)
    else:
        rows = view.find(as_ids(ids, None, False, view.records.state.ids, must_fit=True))
        rows = rows[rows >= 0]
    if (selection := lookup.selection(view, where, None)) is not None:
        rows = rows[selection.mask[rows]]
    return rows[checked_page(limit, offset)]


def batches(view: View, size: Any, where: Any, marks: bool) -> Iterator[Points]:
    """The iterator outlives the view."""
    size, records, rows = checked_integer(size, "size"), view.records, page(view, where)
    return (lookup.points(records, rows[start : start + size], marks) for start in range(0, len(rows), size))
