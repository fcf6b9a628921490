"""The keywords' share in each step of the index's upkeep. `indexed` is that of the present header."""

from collections.abc import Iterator
from contextlib import closing

from knnstore.index.keywords.field import BM25, text_segments
from knnstore.index.postings import stored
from knnstore.index.postings.segment import Segment
from knnstore.storage import Generation, IndexDraft, Records, View
from knnstore.values.progress import advance


def build(draft: IndexDraft, records: Records) -> None:
    def reported() -> Iterator[Segment]:
        for segment in text_segments(records, 0):
            yield segment
            advance("Indexing words", len(segment.lengths), records.rows)

    stored.write_blocks(draft, reported(), BM25)


def log_items(records: Records, indexed: int) -> list[tuple[str, bytes, bytes]]:
    return stored.log_items(text_segments(records, indexed))


def merge(generation: Generation, draft: IndexDraft, records: Records, indexed: int) -> None:
    with closing(stored.carried_over(generation, records, indexed, text_segments(records, indexed))) as segments:
        stored.write_blocks(draft, segments, BM25)


def check(view: View, indexed: int) -> None:
    stored.check(view, indexed)
