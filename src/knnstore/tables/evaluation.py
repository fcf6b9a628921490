"""How well a store predicts the targets of a test table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knnstore import Store
from knnstore.errors import InputError
from knnstore.predict.averages import average as averaged
from knnstore.predict.votes import vote
from knnstore.predict.weights import neighbor_weights
from knnstore.tables.schema.encoder import labelled_rows, read_targets
from knnstore.tables.schema.match import Match
from knnstore.tables.table import Table
from knnstore.values.messages import counted


def score_table(
    store: Store,
    table: Table,
    match: Match,
    ks: Sequence[int],
    task: str,
    *,
    weights: str,
    average: str,
    skip_unlabelled: bool,
    **options: Any,
) -> tuple[int, dict[int, dict[str, float]]]:
    """The rows scored, and for each k their "accuracy", or their "rmse" and "mae". One search serves every k."""
    if match.target is None:
        raise InputError(f"{table.label} lacks the store's target column; name it with --target")
    kind = store.info()["targets"]
    rows = skipped = values = 0
    sums = {k: np.zeros(2) for k in ks}
    for whole in table.chunks(match.positions):
        chunk = labelled_rows(table, whole, match.target, kind, skip_unlabelled)
        skipped += len(whole) - len(chunk)
        if not chunk:
            continue
        queries = match.encoder.vectors(chunk)
        truth = np.asarray(read_targets(table, chunk, match.target, kind))
        # The store refuses here whatever does not suit the task, as it would in a prediction.
        first = (store.classify if task == "classify" else store.regress)(queries[:1], weights=weights, **options)
        if truth.shape[1:] != first.shape[1:]:
            raise InputError(f"the targets in {table.label} are not as long as the store's")
        found = store.search(queries, max(ks), include=("targets",), **options)
        targets = np.asarray(found.targets)
        for k in ks:
            shares = neighbor_weights(found.distances[:, :k], weights)
            if task == "classify":
                sums[k] += np.sum(vote(targets[:, :k], shares) == truth)
            else:
                errors = averaged(targets[:, :k], shares, average) - truth
                sums[k] += np.sum(errors**2), np.sum(np.abs(errors))
        rows, values = rows + len(truth), values + truth.size
    if not rows:
        raise InputError(f"{table.label} has no rows with a target")
    if skipped:
        table.notes.append(f"Skipped {counted(skipped, 'row')} without a target.")
    means = {k: (total / values).tolist() for k, total in sums.items()}
    if task == "classify":
        return rows, {k: {"accuracy": mean[0]} for k, mean in means.items()}
    return rows, {k: {"rmse": mean[0] ** 0.5, "mae": mean[1]} for k, mean in means.items()}
