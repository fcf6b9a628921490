"""How well predictions match the truth."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from knnstore.values.moments import Moments


class Quality(NamedTuple):
    """Scores over `rows` predictions: the "accuracy", or the "rmse", "mae" and "r2".

    `baseline` is the accuracy or rmse of always answering the commonest class, or the mean, of those rows.
    `confusion` has the count of each (true, predicted) pair of classes that occurred.
    """

    rows: int
    scores: dict[str, float]
    baseline: dict[str, float]
    confusion: dict[tuple[Any, Any], int]

    @property
    def class_sizes(self) -> Counter[Any]:
        return _class_sizes(self.confusion)

    @property
    def recalls(self) -> dict[Any, float]:
        """For each class, the share of its rows that were predicted as it."""
        sizes = self.class_sizes
        return {label: self.confusion.get((label, label), 0) / sizes[label] for label in sorted(sizes)}

    def as_dict(self) -> dict[str, Any]:
        """In JSON's types: the confusion is a list of [true, predicted, count]."""
        return self._asdict() | {"confusion": [[*pair, count] for pair, count in sorted(self.confusion.items())]}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Quality":
        confusion = {(true, predicted): count for true, predicted, count in fields["confusion"]}
        return cls(**fields)._replace(confusion=confusion)


class Tally:
    """A `Quality` in the making, over any number of batches."""

    def __init__(self, task: str) -> None:
        self._is_vote, self.rows = task == "classify", 0
        self._confusion: Counter[tuple[Any, Any]] = Counter()
        self._truths, self._squared, self._absolute = Moments(), 0.0, 0.0

    def include(self, truth: np.ndarray, predicted: np.ndarray) -> "Tally":
        self.rows += len(truth)
        if self._is_vote:
            self._confusion.update(zip(truth.tolist(), predicted.tolist(), strict=True))
        elif len(truth):
            errors = np.abs(predicted - truth)
            self._squared += len(truth) * float(np.mean(errors**2))
            self._absolute += len(truth) * float(np.mean(errors))
            self._truths.include(truth.astype(np.float64))
        return self

    def quality(self) -> Quality:
        rows, confusion = self.rows, dict(self._confusion)
        if self._is_vote:
            hits = sum(count for (true, predicted), count in confusion.items() if true == predicted)
            commonest = max(_class_sizes(confusion).values())
            return Quality(rows, {"accuracy": hits / rows}, {"accuracy": commonest / rows}, confusion)
        squared, variance = self._squared / rows, float(np.mean(self._truths.deviation(rows) ** 2))
        explained = 1 - squared / variance if variance else float(not squared)
        scores = {"rmse": squared**0.5, "mae": self._absolute / rows, "r2": explained}
        return Quality(rows, scores, {"rmse": variance**0.5}, {})


def _class_sizes(confusion: dict[tuple[Any, Any], int]) -> Counter[Any]:
    sizes: Counter[Any] = Counter()
    for (true, _), count in confusion.items():
        sizes[true] += count
    return sizes
