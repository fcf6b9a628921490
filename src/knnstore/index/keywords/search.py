"""Keyword searches on one view."""

from functools import cache, partial

import numpy as np

from knnstore.errors import DamagedError, InputError
from knnstore.index.flat import kernel_rows
from knnstore.index.header import Header
from knnstore.index.keywords.analyzer import Analyzer
from knnstore.index.keywords.characters import normalized
from knnstore.index.keywords.field import WORDS
from knnstore.index.keywords.recipe import recipe_of
from knnstore.index.postings.opened import OpenedLists, new_scan
from knnstore.index.reading import Reading
from knnstore.kernels.bm25 import REMEMBERED_TERMS, KeywordScan, search_stems
from knnstore.kernels.postings import SEGMENT_ROWS
from knnstore.storage import Selection, View
from knnstore.values.messages import shown

MOST_QUERY_CHARACTERS = 1_000_000
_USUAL_QUERY_BYTES, _USUAL_K = 1 << 14, 1 << 14  # scratch space for these is kept; it takes memory only as it is used
_ROW_NUMBER = np.dtype(np.int64)


class KeywordIndex(Reading[OpenedLists]):
    def __init__(self, view: View, earlier: "KeywordIndex | None") -> None:
        recipe = recipe_of(view.records.settings)

        def serves(header: Header) -> bool:
            if header.text not in (None, recipe):
                raise DamagedError("the keyword index was made with another release of knnstore or of its stemmer")
            return header.text is not None

        super().__init__(view, earlier, partial(OpenedLists, WORDS), serves, "keyword searches", recipe)
        self.collection, self.token = self.opened.collection, object()  # which names this, but keeps no file mapped


class _Scratch:
    def __init__(self, language: str | None, room: int, k: int) -> None:
        analyzer = Analyzer(language, np.array([room], np.int64))
        self.stems = analyzer.stems
        self.scan = KeywordScan(
            splitter=analyzer.splitter,
            lists=new_scan(room, k),
            remembered=np.zeros(2 * REMEMBERED_TERMS, np.int64),
            places=np.empty(SEGMENT_ROWS, np.int32),
        )
        self.served: object = None  # the token of the index that `remembered` is true of


@cache
def _spare_scratch(language: str | None) -> list[_Scratch]:
    return []


class KeywordSearch:
    """Searches among the live rows, or those of a selection. Scores are the same either way."""

    def __init__(self, index: KeywordIndex, selection: Selection | None) -> None:
        records = index.records
        self.index, self.selection = index, selection
        self._rows = kernel_rows(records, *((selection.mask, selection.count) if selection else ()))
        self._most = max(min(self._rows.eligible, index.collection.occupied), 0)
        self._language, self._spare = records.settings.language, _spare_scratch(records.settings.language)

    def best(self, text: str, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to k rows that have a word of the text, best first, and minus their scores."""
        if not isinstance(text, str):
            raise InputError(f"text must be a string, not {shown(text)}")
        if len(text) > MOST_QUERY_CHARACTERS:
            raise InputError(f"text has {len(text):,} characters, and the limit is {MOST_QUERY_CHARACTERS:,}")
        k, data, index = k if k < self._most else self._most, normalized(text), self.index
        found, distances = np.empty(k, _ROW_NUMBER), np.empty(k)
        if not k:
            return found, distances
        is_usual = len(data) <= _USUAL_QUERY_BYTES and k <= _USUAL_K
        try:
            scratch = self._spare.pop() if is_usual else _Scratch(self._language, len(data) + 1, k)
        except IndexError:
            scratch = _Scratch(self._language, _USUAL_QUERY_BYTES, _USUAL_K)
        if scratch.served is not index.token:
            scratch.scan.remembered[:], scratch.served = 0, index.token
        stems = scratch.stems(data)
        count = search_stems(scratch.scan, index.collection, self._rows, stems, len(stems), k, found, distances)
        if is_usual:
            self._spare.append(scratch)
        return (found, distances) if count == k else (found[:count], distances[:count])
