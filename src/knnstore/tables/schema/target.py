"""Whether a store's targets are classes to vote on or quantities to average."""

import numpy as np

from knnstore import Store
from knnstore.errors import InputError, StateError
from knnstore.predict.tasks import Task, task_of_targets
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.table import name_words

_SAMPLED_TARGETS = 2000
_SAMPLED_CELLS = 2_000_000


def infer_task(store: Store) -> tuple[Task, str]:
    """The task, "classify" or "regress", and the reason for it."""
    kind, tuning = store.info()["targets"], store.tuning
    if kind is None:
        raise StateError(f"{store.path} has no targets to predict from; make it with add --target COLUMN")
    if not len(store):
        raise StateError(f"{store.path} has no points to predict from")
    try:
        task, reason = _untuned_task(store)
        if tuning is None or tuning.task == task:
            return task, reason
    except InputError:
        if tuning is None:
            raise
    return tuning.task, "the store was tuned for that"


def _untuned_task(store: Store) -> tuple[Task, str]:
    schema = schema_of(store)
    if schema and schema.task:
        return schema.task, "the store was made for that"
    kind, name = store.info()["targets"], (schema and schema.target) or ""
    return task_of_targets(
        kind, len(store), store.classes, lambda: _frequencies(store), name, name_words(name), "--task "
    )


def _frequencies(store: Store) -> np.ndarray:
    """How often each target occurs in a sample, from the least target to the greatest."""
    ids = store.ids()
    size = min(len(ids), _SAMPLED_TARGETS, _SAMPLED_CELLS // (1 if store.kind == "sparse" else store.dim or 1))
    targets = store.get(np.random.default_rng(0).choice(ids, size, replace=False)).targets
    return np.unique(np.asarray(targets), return_counts=True)[1]
