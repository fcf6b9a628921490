"""Keyword searches on one view."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from knnstore.errors import DamagedError, IndexWarning, InputError
from knnstore.index.flat import kernel_rows
from knnstore.index.header import read_header
from knnstore.index.keywords.analyzer import Analyzer
from knnstore.index.keywords.characters import normalized
from knnstore.index.keywords.field import BM25, text_segments
from knnstore.index.keywords.recipe import recipe_of
from knnstore.index.postings.opened import OpenedLists, new_scan
from knnstore.kernels.bm25 import KeywordScan, search_stems
from knnstore.storage import Selection, View
from knnstore.values.messages import shown

MOST_QUERY_CHARACTERS = 1_000_000
_USUAL_QUERY_BYTES, _USUAL_K = 1 << 14, 1 << 14  # scratch space for these is kept; it takes memory only as it is used
_ROW_NUMBER = np.dtype(np.int64)


class KeywordIndex:
    """The posting lists of a view. Whatever the index lacks, or cannot give, is read from the records."""

    def __init__(self, view: View, earlier: "KeywordIndex | None") -> None:
        records = self.records = view.records
        self.stamp, recipe = view.index_stamp, recipe_of(records.settings)
        self._source: tuple[Any, ...] = records.files, records.state.index, recipe
        self._is_unusable, self.token = False, object()  # the token names this, without keeping its files mapped
        lists = None
        if earlier is not None and earlier._source == self._source:
            lists, self._is_unusable = earlier.lists, earlier._is_unusable
        try:
            self.lists: OpenedLists = OpenedLists(view, self._indexed(view, recipe), text_segments, BM25, lists)
        except DamagedError as error:
            message = f"{error}; keyword searches index the text in memory until rebuild() makes a new index"
            warnings.warn(message, IndexWarning, stacklevel=2)
            self.lists, self._is_unusable = OpenedLists(view, 0, text_segments, BM25, None), True
        self.collection = self.lists.collection

    def _indexed(self, view: View, recipe: Any) -> int:
        header = None if self._is_unusable else read_header(view)
        if header is None or header.text is None:
            return 0
        if header.text != recipe:
            raise DamagedError("the keyword index was made with another release of knnstore or of its stemmer")
        return header.indexed


class _Scratch:
    def __init__(self, language: str | None, room: int, k: int) -> None:
        analyzer = Analyzer(language, np.array([room], np.int64))
        self.stems, self.scan = analyzer.stems, KeywordScan(splitter=analyzer.splitter, lists=new_scan(room, k))
        self.served: object = None  # the token of the index that `remembered` is true of


@cache
def _spare_scratch(language: str | None) -> list[_Scratch]:
    return []


class KeywordSearch:
    """Searches among the live rows, or those of a selection. Scores are the same either way."""

    def __init__(self, index: KeywordIndex, selection: Selection | None) -> None:
        records = index.records
        self.index, self.selection = index, selection
        self._rows = kernel_rows(records, *((selection.mask, len(selection.rows)) if selection else ()))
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
            scratch.scan.lists.remembered[:], scratch.served = 0, index.token
        stems = scratch.stems(data)
        count = search_stems(scratch.scan, index.collection, self._rows, stems, len(stems), k, found, distances)
        if is_usual:
            self._spare.append(scratch)
        return (found, distances) if count == k else (found[:count], distances[:count])
