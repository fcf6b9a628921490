"""How well a store predicts, and from which columns, as rows for a terminal or the report."""

from typing import Any

from knnstore import Quality, Tuning
from knnstore.values.messages import counted

Grid = tuple[list[str], list[list[Any]]]

_MOST_CLASSES, _MOST_CONFUSED, _MOST_COLUMNS = 50, 12, 12
_WEIGHTS = {"uniform": "counted alike", "exponential": "weighted by distance", "local fit": "weighted by a local fit"}


def score_table(qualities: dict[str, Quality]) -> Grid:
    """A row for each method, and one for ignoring the features. The first quality sets that baseline."""
    first = next(iter(qualities.values()))
    rows = [[name, quality.rows, *quality.scores.values()] for name, quality in qualities.items()]
    if first.confusion:
        baseline = ["baseline: always the commonest class", first.rows, first.baseline["accuracy"]]
        return ["method", "rows", "accuracy"], [*rows, baseline]
    baseline = ["baseline: always the mean", first.rows, first.baseline["rmse"], None, 0.0]
    return ["method", "rows", "rmse", "mae", "R squared"], [*rows, baseline]


def class_table(quality: Quality) -> Grid:
    """Each class's recall, then what its rows were taken for. Of many classes, the commonest, and no confusion."""
    sizes, recalls = quality.class_sizes, quality.recalls
    labels = sorted(label for label, _ in sizes.most_common(_MOST_CLASSES))
    answers = sorted({*sizes, *(predicted for _, predicted in quality.confusion)})
    answers = answers if len(answers) <= _MOST_CONFUSED else []
    rows = [
        [str(label), sizes[label], recalls[label], *(quality.confusion.get((label, answer), 0) for answer in answers)]
        for label in labels
    ]
    return ["class", "rows", "recall", *(f"as {answer}" for answer in answers)], rows


def column_table(tuning: Tuning) -> Grid:
    """The columns that matter most."""
    shares = list(tuning.columns.items())
    if rest := shares[_MOST_COLUMNS:]:
        shares = [*shares[:_MOST_COLUMNS], (counted(len(rest), "other column"), sum(share for _, share in rest))]
    return ["column", "share of the distance"], [[name, f"{share:.1%}"] for name, share in shares]


def method(tuning: Tuning) -> str:
    steps = [f"the {tuning.k} nearest by {tuning.metric}", _WEIGHTS[tuning.weights]]
    steps += ["adjusted by the columns' trends"] * bool(tuning.trend) + ["as logarithms"] * tuning.logarithms
    return f"to {tuning.task}, at {counted(tuning.points, 'point')}: {', '.join(steps)}"
