"""Whether a store's targets are classes to vote on or quantities to average."""

import numpy as np

from knnstore import Store
from knnstore.errors import InputError, StateError
from knnstore.predict.tasks import Task
from knnstore.tables.schema.columns import schema_of
from knnstore.tables.table import name_words

_FEW_CLASSES = 20
_SAMPLED_TARGETS = 2000
_SAMPLED_CELLS = 2_000_000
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
    described = f"the targets are {len(values):,} different whole numbers from {values[0]:,.0f} to {values[-1]:,.0f}"
    task, is_sure = _task_by_values(store, values)
    name = (schema and schema.target) or ""
    # The last word decides: price_class is a class, and class_size a size.
    for word in () if is_sure else reversed(name_words(name)):
        if word in _TASKS_BY_WORD:
            return _TASKS_BY_WORD[word], f"{described}, named {name!r}"
    if task is None:
        raise InputError(f"{described}, which could be classes or quantities; pass --task classify or --task regress")
    return task, described


def _task_by_values(store: Store, values: np.ndarray) -> tuple[Task | None, bool]:
    """What distinct whole numbers point to, if anything, and whether they leave no doubt."""
    lowest, highest, count = values[0], values[-1], len(values)
    if count <= 2 and lowest >= -1 and highest <= 1:
        return "classify", True
    is_few, repeats = count <= _FEW_CLASSES, len(store) >= 2 * count
    is_small = is_few and max(-lowest, highest) <= _FEW_CLASSES
    counts_up = lowest in (0, 1) and count >= 0.8 * (highest - lowest)
    # Such as postal codes, which differ in their last digits only.
    is_narrow = is_few and highest - lowest < lowest / 100
    if not (is_small or (repeats and (counts_up or is_narrow))):
        return None if is_few and repeats else "regress", not (is_few or repeats or counts_up)
    # On a short scale, such as grades from 3 to 8, a vote is as fair an answer as a mean.
    if count < 4 or (lowest > 1 and count < 8):
        return "classify", False
    frequencies = _frequencies(store)
    if not _tapers(frequencies):
        return "classify", False
    # Classes that were numbered by their size taper too, but a count runs out in values that hardly occur.
    return "regress" if len(frequencies) > 4 and frequencies[-1] <= 5 else None, False


def _frequencies(store: Store) -> np.ndarray:
    """How often each target occurs in a sample, from the least target to the greatest."""
    ids = store.ids()
    size = min(len(ids), _SAMPLED_TARGETS, _SAMPLED_CELLS // (store.dim or 1))
    targets = store.get(np.random.default_rng(0).choice(ids, size, replace=False)).targets
    return np.unique(np.asarray(targets), return_counts=True)[1]


def _tapers(frequencies: np.ndarray) -> bool:
    """Whether, beyond chance, the frequencies have one peak and a thin upper end, as those of counts do."""
    rims = np.minimum(np.maximum.accumulate(frequencies), np.maximum.accumulate(frequencies[::-1])[::-1])
    upper = frequencies[len(frequencies) * 3 // 4 :]
    even = frequencies.mean() * len(upper)
    is_thin = upper.sum() < min(even / 2, even - 2.5 * even**0.5)
    return bool(is_thin and (rims - frequencies <= 3 * np.sqrt(rims + frequencies)).all())
