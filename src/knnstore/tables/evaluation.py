"""How well a store predicts the targets of a test table, or its own."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from knnstore import Store
from knnstore.errors import InputError
from knnstore.predict.averages import Average
from knnstore.predict.choice import Scoreboard
from knnstore.predict.quality import Quality, Tally
from knnstore.predict.tasks import Task
from knnstore.predict.ties import with_ties
from knnstore.predict.weights import Weighting
from knnstore.tables.cells import folded
from knnstore.tables.query import matched_table
from knnstore.tables.readers import Source
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.schema.infer import Choices, ColumnKey, ColumnKeys, as_columns
from knnstore.tables.schema.point_parts import labelled
from knnstore.tables.schema.target import infer_task
from knnstore.tables.table import Reading, name_key
from knnstore.values.limits import MAX_K
from knnstore.values.messages import counted, listed


class Evaluation(NamedTuple):
    """For each k, the "accuracy", or the "rmse" and (on a test table) the "mae", over `rows` rows."""

    best: int
    scores: dict[int, dict[str, float]]
    rows: int
    notes: list[str]


class Assessment(NamedTuple):
    """An `Evaluation`, and the full quality of its best k and of the tuned method, where that applies."""

    evaluation: Evaluation
    best: Quality
    tuned: Quality | None


def evaluate_table(store: Store, source: Source | None, ks: Iterable[int], **options: Any) -> Evaluation:
    """Score each k on the rows of `source`, or by leave-one-out if that is None. Options are as in `assess_table`."""
    return assess_table(store, source, ks, tuned=False, **options).evaluation


def assess_table(
    store: Store,
    source: Source | None,
    ks: Iterable[int],
    *,
    tuned: bool = True,
    task: Task | None = None,
    weights: Weighting = "uniform",
    average: Average = "mean",
    target: ColumnKey | None = None,
    features: ColumnKeys = None,
    targets_from: Source = None,
    skip_unlabelled: bool = False,
    reading: Reading | None = None,
    **options: Any,
) -> Assessment:
    """As `evaluate_table`, in full, and with the `tuned` method if the store has one. `options` go to `search`.

    Without a source, the tuned method's quality is the one that tuning measured, so a filter leaves it out.
    """
    task = task or infer_task(store)[0]
    tuning = store.tuning if tuned else None
    tuning = tuning if tuning and tuning.task == task else None
    if source is None:
        own_target = schema.target if (schema := schema_of(store)) else None
        if targets_from is not None or features or (target and name_key(str(target)) != name_key(own_target or "")):
            raise InputError("--target and --features describe a test FILE; a store keeps those of its add")
        choice = store.choose_k(ks, task, weights=weights, average=average, **options)
        scores = {k: {choice.measure: score} for k, score in choice.scores.items()}
        is_filtered = bool(options.get("where")) or any(options.get(name) is not None for name in ("among", "exclude"))
        return Assessment(
            Evaluation(choice.best, scores, choice.sample, []),
            store.quality(choice.best, task, weights=weights, average=average, **options),
            tuning.quality if tuning and not is_filtered else None,
        )
    board, tally, kind = Scoreboard(ks, task, weights, average), Tally(task), store.info()["targets"]
    predict = store.classify if task == "classify" else store.regress

    def search(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        found = store.search(queries, min(k, MAX_K), include=("targets",), **options)
        return found.targets, found.distances

    choices = Choices(target=as_columns(target), features=as_columns(features), targets_from=targets_from)
    with matched_table(store, source, choices, reading) as (table, match):
        if match.target is None:
            raise InputError(f"{table.label} lacks the store's target column; name it with --target")
        for chunk, targets in labelled(table, match.positions, match.target, kind, skip_unlabelled):
            queries, truth = match.encoder.vectors(chunk), np.asarray(targets)
            # The store refuses here whatever does not suit the task, as it would in a prediction.
            if truth.shape[1:] != predict(queries[:1], weights=weights, **options).shape[1:]:
                raise InputError(f"the targets in {table.label} are not as long as the store's")
            for piece in with_ties(search, queries, board.ks[-1]):
                board.include(truth, piece)
            if tuning:
                tally.include(truth, predict(queries, **options))
    if not (qualities := board.qualities()):
        raise InputError(f"{table.label} has no rows with a target")
    best = board.choice().best
    scores = {k: {name: s for name, s in each.scores.items() if name != "r2"} for k, each in qualities.items()}
    notes = table.notes + _unknown_labels(store, table.label, qualities[best].class_sizes)
    evaluation = Evaluation(best, scores, qualities[best].rows, notes)
    return Assessment(evaluation, qualities[best], tally.quality() if tuning else None)


def _unknown_labels(store: Store, source_name: str, labels: Counter[Any]) -> list[str]:
    """A note on labels that no prediction can give. Where they make the score meaningless, a refusal."""
    classes = store.classes().tolist() if labels else []
    if not (unknown := sorted(labels.keys() - set(classes))):
        return []
    rows = counted(sum(labels[label] for label in unknown), "row")
    cause = f"{source_name} has {rows} with a label that the store lacks: {listed(unknown)}"
    is_respelled = {folded(str(label)) for label in unknown} & {folded(str(label)) for label in classes}
    if is_respelled or len(unknown) == len(labels):
        raise InputError(f"{cause}; spell them as the store does: {listed(classes)}")
    return [f"{cause}. They count as wrong."]
