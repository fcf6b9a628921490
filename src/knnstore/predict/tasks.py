"""The two tasks, and which targets suit which."""

from typing import Literal, cast, get_args

from knnstore.errors import InputError, StateError
from knnstore.predict.weights import check_weighting

Task = Literal["classify", "regress"]
TASKS = get_args(Task)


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
