"""Tuning a store again when what it was tuned on is gone: some of its points, or its scale."""

import time

import numpy as np

from knnstore import index
from knnstore.predict.sample import LEAST_POINTS, fingerprints, point_prints
from knnstore.storage import Folder, Records
from knnstore.storage.compaction import LEAST_PATIENCE_SECONDS
from knnstore.storage.layout import WRITER_LOCK
from knnstore.store import tuning
from knnstore.store.neighborhoods import Neighborhoods
from knnstore.values.table_layout import TUNING_ATTRIBUTE


def forget_dead_points(folder: Folder, threads: int | None, patient: bool = True) -> None:
    """Before a compaction, which would else copy labels and values of the points that it erases."""
    with folder.read() as view:
        is_due = TUNING_ATTRIBUTE in view.attributes() and _has_lost_points(view.records)
    if is_due:
        retune(folder, threads, patient)


def retune(folder: Folder, threads: int | None, patient: bool = True) -> None:
    """A store that was never tuned stays so, and one with too few points becomes so. `patient` is as in `compact`."""
    started, renewed = time.monotonic(), {}
    with folder.read() as view:
        if tuning.remembered(view) is None:
            return
        if view.records.live >= LEAST_POINTS:
            points = Neighborhoods(index.Searcher(threads), threads, view, {})
            renewed[TUNING_ATTRIBUTE] = tuning.tune(points, None)[1]
    patience = None if patient else LEAST_PATIENCE_SECONDS + time.monotonic() - started
    with folder.lock(WRITER_LOCK, patience=patience):
        writer = folder.writer()
        others = {name: value for name, value in writer.attributes().items() if name != TUNING_ATTRIBUTE}
        writer.set_attributes(others | renewed)
        writer.commit()


def _has_lost_points(records: Records) -> bool:
    """Whether a dead row has a vector and target that no live one has. New metadata alone makes no such row."""

    def prints(rows: np.ndarray) -> np.ndarray:
        vectors, targets = records.vectors_in_order[rows], records.target_numbers(rows).reshape(len(rows), -1)
        return point_prints(fingerprints(vectors), fingerprints(targets))

    if not records.state.dead or not records.live or not records.state.targets:
        return bool(records.state.dead)
    is_live = records.live_mask()
    every = np.concatenate([prints(rows) for rows in records.chunks(np.arange(records.rows))])
    return not np.isin(every[~is_live], every[is_live]).all()
