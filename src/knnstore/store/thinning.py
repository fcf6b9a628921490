"""`exclude` and `group_by`: a longer list is searched for, and thinned.

That needs no lookup of IDs and no pass over all rows, either of which costs several searches. Only a query that is
still short of points at a depth of `_DEEPEST` times k goes on under a mask.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.storage import Selection, View
from knnstore.store import lookup
from knnstore.values.arguments import checked_field, checked_integer
from knnstore.values.groups import ALONE, Groups, first_of_each
from knnstore.values.ids import as_ids, id_set

_DEEPEST = 16
_SHALLOW_RESULTS = 256  # that rounds under a mask may fetch in all, before they look deeper

Ranking = tuple[np.ndarray, np.ndarray]  # rows and their distances, best first
# Ranks the points of a selection for the queries at some places, to a depth. It is also told the share that is wanted.
Fetch = Callable[[list[int], int, Selection | None, float], Iterable[Ranking]]


class Exclusion:
    """The IDs of `exclude`. `spared` is how many of a plain search's were not among them, if one was tried."""

    __slots__ = ("ids", "spared")

    def __init__(self, view: View, ids: Any) -> None:
        self.spared = -1
        self.ids = set() if ids is None else id_set(ids, view.records.state.ids)

    def thins(self, found: np.ndarray) -> bool:
        self.spared = len(found) - len(self.ids.intersection(found.tolist()))
        return self.spared < len(found)


def thinning_for(view: View, exclude: Any, group_by: Any = None, per_group: Any = 1) -> "Thinning | None":
    """None if nothing is left out."""
    if exclude is None and group_by is None and per_group == 1:
        return None
    excluded = exclude if type(exclude) is Exclusion else Exclusion(view, exclude)
    if group_by is None:
        if per_group != 1:
            raise InputError("per_group needs group_by, the field whose values make the groups")
        return Thinning(view, excluded) if excluded.ids else None
    per_group = checked_integer(per_group, "per_group")
    return Thinning(view, excluded, lookup.groups(view, checked_field(group_by, "group_by")), per_group)


def stricter(recall: float, share: float) -> float:
    """The target for a list of which only a share is kept. Misses gather at its far end, which may be that share."""
    return recall if share == 1 else 1 - (1 - recall) * share**0.5


class Thinning:
    def __init__(self, view: View, excluded: Exclusion, groups: Groups | None = None, per_group: int = 1) -> None:
        self._view, self._per_group = view, per_group
        self._groups = None if groups is None else groups.below(view.records.rows)
        self._places = None if groups is None else groups.places(per_group)
        self._excluded, self._spared = excluded.ids, excluded.spared

    def excluded_rows(self) -> np.ndarray:
        rows = self._view.find(as_ids(self._excluded, None, False, self._view.records.state.ids))
        return rows[rows >= 0]

    def kept(self, rows: np.ndarray, k: int, own: int = -1, earlier: dict[int, int] | None = None) -> list[int]:
        """The places of the first k rows to keep. `earlier` counts the points of each group, and is updated."""
        places: Sequence[int] = range(len(rows))
        if excluded := self._excluded:
            ids = self._view.records.ids(rows).tolist()
            places = places if excluded.isdisjoint(ids) else [place for place in places if ids[place] not in excluded]
        if own >= 0:
            places = [place for place, row in zip(places, rows[places].tolist(), strict=True) if row != own]
        if self._groups is None:
            return list(places[:k])
        return first_of_each(
            self._groups[rows].tolist(), places, k, self._per_group, {} if earlier is None else earlier
        )

    def thinned(self, ranking: Ranking, k: int) -> Ranking:
        kept = self.kept(ranking[0], k)
        return ranking[0].take(kept), ranking[1].take(kept)

    def rankings(
        self, fetch: Fetch, count: int, k: int, selection: Selection | None, own: Sequence[int] | None = None
    ) -> list[Ranking]:
        """The best k that are kept for each of `count` queries, or all if fewer. `own` has a row that each skips."""
        k = min(k, self._places or k)  # or the search would go on to the last point
        enough = k + len(self._excluded) + (own is not None) if self._groups is None else None
        results: list[Any] = [None] * count
        waiting = {self._first_depth(k, enough): list(range(count))}
        while waiting:
            depth = min(waiting)
            places = waiting.pop(depth)
            for query, (rows, distances) in zip(places, fetch(places, depth, selection, k / depth), strict=True):
                skipped = -1 if own is None else own[query]
                kept = self.kept(rows, k, skipped)
                if len(kept) == k and kept[-1] == k - 1:
                    results[query] = rows[:k], distances[:k]
                elif len(kept) == k or len(rows) < depth:
                    results[query] = rows.take(kept), distances.take(kept)
                elif (further := _next_depth(depth, len(kept) / k, enough)) <= _DEEPEST * max(k, 8):
                    waiting.setdefault(further, []).append(query)
                else:
                    results[query] = self._under_masks(fetch, query, k, selection, skipped, (rows, distances))
        return results

    def _first_depth(self, k: int, enough: int | None) -> int:
        """Excluded points are mostly far from the query, whereas some of the nearest mostly share a group."""
        if enough is None:
            return k + k // 2
        return k if self._spared < 0 else _next_depth(k, self._spared / k, enough)

    def _under_masks(
        self, fetch: Fetch, query: int, k: int, selection: Selection | None, own: int, found: Ranking
    ) -> Ranking:
        """Each round searches only what could still be kept, so it keeps at least one point."""
        records, counts = self._view.records, dict[int, int]()
        mask = records.live_mask() if selection is None else selection.mask.copy()
        mask[excluded := self.excluded_rows()] = False
        if own >= 0:
            mask[own] = False
        share = k / (k + np.isin(found[0], excluded).sum().item())
        rows, distances, depth = found[0][:0], found[1][:0], k
        for turn in itertools.count():
            kept = self.kept(found[0], k - len(rows), own, counts)
            rows, distances = np.append(rows, found[0][kept]), np.append(distances, found[1][kept])
            if len(rows) == k:
                break
            mask[rows] = False
            if self._groups is not None:
                full = [group for group, count in counts.items() if count >= self._per_group and group != ALONE]
                mask &= ~np.isin(self._groups, full)
            if not len(found[0]) or not mask.any():
                break
            # Many large groups would take a round each, so later rounds look ever deeper.
            depth = min(4 * depth, records.rows) if turn * k > _SHALLOW_RESULTS else k
            (found,) = fetch([query], depth, Selection(mask.copy()), share)
        # A later round may find what an earlier one missed.
        order = np.lexsort((records.serials[rows], distances))
        return rows[order], distances[order]


def _next_depth(depth: int, filled: float, enough: int | None) -> int:
    """By few distinct steps, so that the queries of a batch stay together."""
    further = math.ceil(depth * (1.5 if filled > 0.8 else 2 if filled > 0.6 else 4 if filled > 0.3 else 8))
    return further if enough is None else min(further, enough)
