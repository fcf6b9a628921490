"""The two tasks, and which targets suit which."""

from collections.abc import Callable, Sequence
from typing import Literal, cast, get_args

import numpy as np

from knnstore.errors import InputError, StateError
from knnstore.predict.weights import check_weighting

Task = Literal["classify", "regress"]
TASKS = get_args(Task)

_FEW_CLASSES = 20
_TASKS_BY_WORD: dict[str, Task] = {
    **dict.fromkeys(["label", "class", "category", "type", "digit", "code", "id"], "classify"),
    **dict.fromkeys(["price", "cost", "amount", "count", "size", "age"], "regress"),
}


def checked_task(task: object) -> Task:
    if isinstance(task, str) and task in TASKS:
        return cast(Task, task)
    raise InputError(f'task must be "classify" or "regress", not {task!r}')


def check_targets(task: str, weights: object, metric: str, count: int, kind: str | None) -> None:
    """Refuse a prediction that `count` points with this kind of target cannot give."""
    check_weighting(weights)
    if weights == "distance" and metric == "dot":
        raise InputError('weights="distance" has no meaning under the dot metric, whose distances can be negative')
    if not count:
        raise StateError(f"cannot {task}: the store is empty")
    if kind is None:
        raise StateError(f"cannot {task}: the store's points have no targets")
    if (task, kind) in (("classify", "vector"), ("regress", "str")):
        other = "regress" if task == "classify" else "classify"
        raise StateError(f"cannot {task}: the store's targets are of kind {kind}; use {other}")


def task_of_targets(
    kind: str,
    points: int,
    distinct: Callable[[], np.ndarray],
    count_each: Callable[[], np.ndarray],
    name: str,
    words: Sequence[str],
    option: str,
) -> tuple[Task, str]:
    """The task that targets point to, and the reason. If they leave it open, the error asks for `option`.

    `distinct` gives their values, sorted, and `count_each` how often each occurs. `words` are those of their `name`.
    """
    if kind in ("str", "bool"):
        return "classify", "the targets are labels"
    if kind == "vector":
        return "regress", "the targets are vectors"
    values = np.asarray(distinct(), np.float64)
    if (values != np.floor(values)).any():
        return "regress", "the targets are fractional numbers"
    described = f"the targets are {len(values):,} different whole numbers from {values[0]:,.0f} to {values[-1]:,.0f}"
    task, is_sure = _task_by_values(points, values, count_each)
    # The last word decides: price_class is a class, and class_size a size.
    for word in () if is_sure else reversed(words):
        if word in _TASKS_BY_WORD:
            return _TASKS_BY_WORD[word], f"{described}, named {name!r}"
    if task is None:
        raise InputError(f"{described}, which could be classes or quantities; pass {option}classify or {option}regress")
    return task, described


def _task_by_values(points: int, values: np.ndarray, count_each: Callable[[], np.ndarray]) -> tuple[Task | None, bool]:
    """What distinct whole numbers point to, if anything, and whether they leave no doubt."""
    lowest, highest, count = values[0], values[-1], len(values)
    if count <= 2 and lowest >= -1 and highest <= 1:
        return "classify", True
    is_few, repeats = count <= _FEW_CLASSES, points >= 2 * count
    is_small = is_few and max(-lowest, highest) <= _FEW_CLASSES
    counts_up = lowest in (0, 1) and count >= 0.8 * (highest - lowest)
    # Such as postal codes, which differ in their last digits only.
    is_narrow = is_few and highest - lowest < lowest / 100
    if not (is_small or (repeats and (counts_up or is_narrow))):
        return None if is_few and repeats else "regress", not (is_few or repeats or counts_up)
    # On a short scale, such as grades from 3 to 8, a vote is as fair an answer as a mean.
    if count < 4 or (lowest > 1 and count < 8):
        return "classify", False
    frequencies = count_each()
    if not is_few and _is_hill(frequencies):
        return "regress", False
    if not _tapers(frequencies):
        return "classify", False
    # Classes that were numbered by their size taper too, but a count runs out in values that hardly occur.
    return "regress" if len(frequencies) > 4 and frequencies[-1] <= 5 else None, False


def _is_hill(frequencies: np.ndarray) -> bool:
    """Whether the frequencies change smoothly and thin out at both ends, as those of a rounded measurement do."""
    are_ends_thin = max(frequencies[0], frequencies[-1]) < frequencies.mean() / 4
    return bool(are_ends_thin and np.mean(np.diff(frequencies) ** 2) < frequencies.var())


def _tapers(frequencies: np.ndarray) -> bool:
    """Whether, beyond chance, the frequencies have one peak and a thin upper end, as those of counts do."""
    rims = np.minimum(np.maximum.accumulate(frequencies), np.maximum.accumulate(frequencies[::-1])[::-1])
    upper = frequencies[len(frequencies) * 3 // 4 :]
    even = frequencies.mean() * len(upper)
    is_thin = upper.sum() < min(even / 2, even - 2.5 * even**0.5)
    return bool(is_thin and (rims - frequencies <= 3 * np.sqrt(rims + frequencies)).all())
