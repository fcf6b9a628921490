"""Whether a store's targets are classes to vote on or quantities to average."""

import numpy as np

from knnstore import Store
from knnstore.errors import StateError
from knnstore.predict.tasks import Task
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.table import name_words

_FEW_CLASSES = 20
_TASKS_BY_WORD: dict[str, Task] = {
    **dict.fromkeys(["label", "class", "category", "type", "digit", "code", "id"], "classify"),
    **dict.fromkeys(["price", "cost", "amount", "count", "size", "age"], "regress"),
}


def infer_task(store: Store) -> tuple[Task, str]:
    """The task, "classify" or "regress", and the reason for it."""
    kind, schema = store.info()["targets"], schema_of(store)
    if kind is None:
        raise StateError(f"{store.path} has no targets to predict from; make it with add --target COLUMN")
    if not len(store):
        raise StateError(f"{store.path} has no points to predict from")
    if schema and schema.task:
        return schema.task, "the store was made for that"
    if kind in ("str", "bool"):
        return "classify", "the targets are labels"
    if kind == "vector":
        return "regress", "the targets are vectors"
    values = np.asarray(store.classes(), np.float64)
    if (values != np.floor(values)).any():
        return "regress", "the targets are fractional numbers"
    name = (schema and schema.target) or ""
    # The last word decides: price_class is a class, and class_size a size.
    for word in reversed(name_words(name)):
        if word in _TASKS_BY_WORD:
            return _TASKS_BY_WORD[word], f"the targets are whole numbers named {name!r}"
    lowest, highest, count = int(values[0]), int(values[-1]), len(values)
    task: Task = "classify" if _are_like_codes(lowest, highest, count, len(store)) else "regress"
    return task, f"the targets are {count:,} different whole numbers from {lowest:,} to {highest:,}"


def _are_like_codes(lowest: int, highest: int, count: int, points: int) -> bool:
    """Close calls go to the vote: it gives a fair answer for quantities, but a mean of labels is nonsense."""
    if count <= _FEW_CLASSES and max(-lowest, highest) <= _FEW_CLASSES:
        return True
    counts_up = lowest in (0, 1) and count >= 0.8 * (highest - lowest)
    # Such as postal codes, which differ in their last digits only.
    is_narrow = count <= _FEW_CLASSES and highest - lowest < lowest / 100
    return points >= 2 * count and (counts_up or is_narrow)
