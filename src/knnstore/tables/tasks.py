"""Whether a store's targets are classes to vote on or quantities to average."""

from typing import TYPE_CHECKING

import numpy as np

from knnstore.errors import InputError, StateError
from knnstore.tables.schema import schema_of

if TYPE_CHECKING:
    from knnstore import Store

TASKS = ("classify", "regress")
_FEW_CLASSES = 20


def infer_task(store: "Store") -> tuple[str, str]:
    """The task, "classify" or "regress", and the reason for it. Whole numbers that could be either are refused."""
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
    lowest, highest, count = int(values[0]), int(values[-1]), len(values)
    reason = f"the targets are {count:,} different whole numbers from {lowest:,} to {highest:,}"
    largest = max(-lowest, highest)
    if count <= _FEW_CLASSES and largest <= _FEW_CLASSES:
        return "classify", reason
    is_repeating = len(store) >= 5 * count
    is_like_codes = count <= _FEW_CLASSES or (lowest in (0, 1) and highest - lowest < count * 1.05)
    if is_repeating and is_like_codes:
        raise InputError(f"{reason}, which could be classes or quantities; pass --task classify or --task regress")
    return "regress", reason
