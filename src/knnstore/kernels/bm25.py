"""A keyword query: its words' terms, weighted by their rarity, as a scan of the posting lists."""

import math

from knnstore.kernels.distances import Rows
from knnstore.kernels.language.compiler import kernel, routine
from knnstore.kernels.language.memory import BytesObject, Doubles, Longs, Struct, as_bytes
from knnstore.kernels.posting_scan import Collection, ListScan, live_rows_with, scan_lists
from knnstore.kernels.words import Splitter, hash_lines

K1, B = 1.2, 0.75


class KeywordScan(Struct):
    splitter: Splitter
    lists: ListScan


@routine
def _sort(terms: Longs, count: int) -> None:
    """Shell's method."""
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for first in range(gap, count):
            term, place = terms[first], first
            while place >= gap and terms[place - gap] > term:
                terms[place] = terms[place - gap]
                place -= gap
            terms[place] = term


@kernel
def search_stems(
    scratch: KeywordScan,
    collection: Collection,
    rows: Rows,
    stems: BytesObject,
    size: int,
    k: int,
    found: Longs,
    distances: Doubles,
) -> int:
    """`stems` has a line for each word that the splitter spelled. Returns how many rows were found."""
    splitter, scan = scratch.splitter, scratch.lists
    terms, weights = scan.terms, scan.weights
    count, spelled_terms = splitter.word_count, scan.entries  # which the scan does not need yet
    hash_lines(as_bytes(stems), size, spelled_terms)
    for word in range(count):
        terms[word] = spelled_terms[splitter.numbers[word]]
    _sort(terms, count)  # so that repeats meet, and scores are summed in one order
    distinct = first = 0
    for word in range(count):
        if word + 1 == count or terms[word + 1] != terms[word]:
            holders = min(live_rows_with(scan, collection, terms[word]), collection.occupied)
            rarity = math.log1p((collection.occupied - holders + 0.5) / (holders + 0.5))
            terms[distinct], weights[distinct] = terms[word], (word + 1 - first) * rarity * (K1 + 1)
            distinct, first = distinct + (holders > 0), word + 1
    return scan_lists(scan, collection, rows, distinct, k, found, distances)
