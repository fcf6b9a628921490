"""How well a store predicts the targets of a test table, or its own."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from knnstore import Store
from knnstore.errors import InputError
from knnstore.predict.averages import Average
from knnstore.predict.choice import Scoreboard
from knnstore.predict.tasks import Task
from knnstore.predict.weights import Weighting
from knnstore.tables.cells import folded
from knnstore.tables.query import matched_table
from knnstore.tables.readers import Source
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.schema.infer import Choices, ColumnKey, ColumnKeys, as_columns
from knnstore.tables.schema.point_parts import labelled
from knnstore.tables.schema.target import infer_task
from knnstore.tables.table import Reading, name_key
from knnstore.values.messages import counted, listed


class Evaluation(NamedTuple):
    """For each k, the "accuracy", or the "rmse" and (on a test table) the "mae", over `rows` rows."""

    best: int
    scores: dict[int, dict[str, float]]
    rows: int
    notes: list[str]


def evaluate_table(
    store: Store,
    source: Source | None,
    ks: Iterable[int],
    *,
    task: Task | None = None,
    weights: Weighting = "uniform",
    average: Average = "mean",
    target: ColumnKey | None = None,
    features: ColumnKeys = None,
    targets_from: Source = None,
    skip_unlabelled: bool = False,
    reading: Reading | None = None,
    **options: Any,
) -> Evaluation:
    """Score each k on the rows of `source`, or by leave-one-out if that is None. `options` go to `search`."""
    task = task or infer_task(store)[0]
    if source is None:
        own_target = schema.target if (schema := schema_of(store)) else None
        if targets_from is not None or features or (target and name_key(str(target)) != name_key(own_target or "")):
            raise InputError("--target and --features describe a test FILE; a store keeps those of its add")
        choice = store.choose_k(ks, task, weights=weights, average=average, **options)
        return Evaluation(choice.best, {k: {choice.measure: s} for k, s in choice.scores.items()}, choice.sample, [])
    board, kind = Scoreboard(ks, task, weights, average), store.info()["targets"]
    labels: Counter[Any] = Counter()
    choices = Choices(target=as_columns(target), features=as_columns(features), targets_from=targets_from)
    with matched_table(store, source, choices, reading) as (table, match):
        if match.target is None:
            raise InputError(f"{table.label} lacks the store's target column; name it with --target")
        for chunk, targets in labelled(table, match.positions, match.target, kind, skip_unlabelled):
            queries, truth = match.encoder.vectors(chunk), np.asarray(targets)
            if task == "classify" and truth.ndim == 1:
                labels.update(truth.tolist())
            # The store refuses here whatever does not suit the task, as it would in a prediction.
            first = (store.classify if task == "classify" else store.regress)(queries[:1], weights=weights, **options)
            if truth.shape[1:] != first.shape[1:]:
                raise InputError(f"the targets in {table.label} are not as long as the store's")
            found = store.search(queries, board.ks[-1], include=("targets",), **options)
            board.include(truth, np.asarray(found.targets), found.distances)
    if not board.rows:
        raise InputError(f"{table.label} has no rows with a target")
    return Evaluation(
        board.best(), board.scores(), board.rows, table.notes + _unknown_labels(store, table.label, labels)
    )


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
