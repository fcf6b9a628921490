"""When the index needs which upkeep. Each step is tied to a share of the store, so its cost per row is bounded."""

import enum
from contextlib import suppress

from knnstore.index.header import Header, UnusableIndexError, read_header
from knnstore.index.keywords.recipe import recipe_of
from knnstore.index.kinds import PART_OF_KIND
from knnstore.storage import Records, View
from knnstore.values.metrics import power_of

LEARN_FROM = 4096  # live rows; a flat scan of fewer is as quick as any index
CALIBRATE_FROM = 16384  # in a smaller store, exact search costs about the same as approximate
_MOST_BOXED_DIM = 4
_MERGE_SHARE = 1 / 8
_RECALIBRATE_SHARE = 1 / 2
_MOST_LOG_BYTES = 32 << 20  # every reader holds the log in private memory
_LEAST_TAIL = 64
_TAIL_PER_LOG_BYTE = 1 / 32768  # readers regroup the whole log whenever it grows
_MOST_TAIL_TEXT_BYTES = 1 << 20  # each reader indexes the tail's words for itself
_MOST_UNINDEXED_ENTRIES = 1 << 17  # of sparse vectors or sets, likewise


class Step(enum.Enum):
    LOG = enum.auto()  # hash the tail, and append it to the log
    MERGE = enum.auto()  # write new blocks from the old ones and the log
    LEARN = enum.auto()  # start again from the vectors


def changes_of(records: Records) -> int:
    return 2 * records.rows - records.live


def parts_for(records: Records) -> list[str]:
    """A hyperplane store has voronoi blocks too, since exact search needs their bounds."""
    settings = records.settings
    if own := PART_OF_KIND.get(settings.kind.name):
        is_large = (records.state.vector_entries or 0) > _MOST_UNINDEXED_ENTRIES
        return [own] if records.live >= LEARN_FROM or (is_large and records.live) else []
    hashed = settings.hash == "hyperplane" and settings.dim is not None
    if settings.metric == "manhattan":  # only calibration can tell whether Euclidean bounds pay
        sketched = records.live >= CALIBRATE_FROM and not hashed
    else:
        sketched = records.live >= LEARN_FROM and power_of(settings.metric) in (None, 2)
    # Planes cannot tell which rows have a large inner product with a query, so under `dot` they serve no search.
    signed = hashed and sketched and settings.metric != "dot"
    boxed = sketched and not hashed and settings.metric != "dot" and (settings.dim or 0) <= _MOST_BOXED_DIM
    return ["hyperplane"] * hashed + ["voronoi"] * sketched + ["signatures"] * signed + ["boxes"] * boxed


def needs_calibration(records: Records, header: Header) -> bool:
    share = _RECALIBRATE_SHARE / (2 if header.drifted_from else 1)
    return changes_of(records) - header.calibrated_changes >= share * header.learned_live


def ongoing_drift(view: View) -> int:
    """`drifted_from`, if the data has drifted since the index last learned. It will likely go on doing so."""
    with suppress(UnusableIndexError):
        if (header := read_header(view)) and header.drifted_from >= header.learned_rows:
            return header.drifted_from
    return 0


def next_step(view: View) -> Step | None:
    records = view.records
    try:
        header = read_header(view)
    except UnusableIndexError:
        return Step.LEARN
    parts = set(header.parts if header else ())
    if parts < set(parts_for(records)):
        return Step.LEARN
    if header is None or not (parts or header.text):
        return Step.LEARN if _text_tail_bytes(records, 0) > _MOST_TAIL_TEXT_BYTES else None
    if header.text != recipe_of(records.settings):
        return Step.LEARN
    added, text_tail = records.rows - header.learned_rows, _text_tail_bytes(records, header.indexed)
    if not parts:  # words cost by the byte, so a few long texts must not be read again for every few short ones
        is_due = header.text_log_bytes + text_tail > _MERGE_SHARE * records.state.heap_bytes
    elif added >= max(header.learned_live, 1) or 2 * records.live < header.learned_live:
        return Step.LEARN
    else:
        is_due = changes_of(records) - header.merged_changes > _MERGE_SHARE * records.live
    if is_due or max(header.log_bytes, header.text_log_bytes) > _MOST_LOG_BYTES:
        return Step.MERGE
    is_long = records.rows - header.indexed >= max(_LEAST_TAIL, header.log_bytes * _TAIL_PER_LOG_BYTE)
    return Step.LOG if is_long or text_tail > _MOST_TAIL_TEXT_BYTES else None


def _text_tail_bytes(records: Records, indexed: int) -> int:
    if records.settings.text is None:
        return 0
    return records.state.heap_bytes - (int(records.table["heap_end"][indexed - 1]) if indexed else 0)
