"""The tiles' share in each step of the index's upkeep."""

from typing import Any

import numpy as np

from knnstore.errors import DamagedError
from knnstore.index import codec
from knnstore.index.bits.blocks import SUMMARY_KEY, TABLE, Blocks, encoded_blocks
from knnstore.index.bits.clusters import assign, learn_centres
from knnstore.index.bits.margins import MARGINS, calibrate
from knnstore.index.bits.opened import OpenedTiles
from knnstore.index.bits.tiles import codes_of
from knnstore.index.header import read_entry
from knnstore.index.schedule import CALIBRATE_FROM
from knnstore.kernels.bit_tiles import TILE_ROWS, WORD_BITS
from knnstore.storage import Generation, IndexDraft, Records, View
from knnstore.values.progress import advance

_MOST_CLUSTERED_WORDS = 64  # longer codes are always scanned whole; clusters help less the longer codes are


class TileUpkeep:
    def build(self, draft: IndexDraft, records: Records, threads: int | None) -> dict[str, Any]:
        codes, live = codes_of(records.vectors_in_order), records.live_rows()
        centres = np.zeros((0, codes.words * WORD_BITS), np.uint8)
        if len(live) >= CALIBRATE_FROM and codes.words <= _MOST_CLUSTERED_WORDS:
            centres = learn_centres(codes, live, records.settings.seed, threads)
        return _write(draft, records, centres, assign(codes, centres, live, threads), threads)

    def log_items(self, records: Records, indexed: int) -> list[tuple[str, bytes, bytes]]:
        """None: a reader tiles rows as quickly as it would read them from a log."""
        return []

    def merge(
        self, generation: Generation, draft: IndexDraft, records: Records, indexed: int, threads: int | None
    ) -> dict[str, Any]:
        codes, live = codes_of(records.vectors_in_order), records.live_rows()
        with generation.read() as view:
            blocks = _checked_blocks(view)
            centres, known = blocks.centres, blocks.homes[live[live < blocks.covered]]
            thinned = blocks.sizes[blocks.survivors(records.alive)[1]]
        if (2 * thinned >= min(blocks.sizes.mean(), TILE_ROWS)).any():  # their centres no longer stand for their rows
            return self.build(draft, records, threads)
        homes = np.append(known, assign(codes, centres, live[len(known) :], threads))
        return _write(draft, records, centres, homes, threads)

    def check(self, view: View, indexed: int) -> None:
        _checked_blocks(view)


def _write(
    draft: IndexDraft, records: Records, centres: np.ndarray, homes: np.ndarray, threads: int | None
) -> dict[str, Any]:
    """`homes` are those of the live rows."""
    codes, sizes = codes_of(records.vectors_in_order), np.bincount(homes, minlength=max(len(centres), 1))
    draft.put(TABLE, encoded_blocks(codes, records.live_rows()[np.argsort(homes, kind="stable")]))
    summary: dict[str, Any] = {"covered": records.rows, "centres": centres, "sizes": sizes}
    if len(centres) and 2 * records.live >= CALIBRATE_FROM:
        advance("Calibrating")
        with draft.read() as view:
            summary |= calibrate(
                OpenedTiles(records, Blocks(view, codes, summary)), view.calibration_queries(), threads
            )
    draft.replace("head", SUMMARY_KEY, codec.pack(summary))
    return {"buckets": int(np.count_nonzero(sizes)), "calibrated": MARGINS in summary}


def _checked_blocks(view: View) -> Blocks:
    for _ in view.index_items(TABLE):
        pass
    blocks = Blocks(view, codes_of(view.records.vectors), read_entry(view, SUMMARY_KEY))
    if (blocks.homes[view.records.live_mask()[: blocks.covered]] == len(blocks.sizes)).any():
        raise DamagedError("the index's tiles do not hold every point")
    return blocks
