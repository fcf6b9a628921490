"""What `Store.tune` reports."""

from typing import Any, Literal, NamedTuple

from knnstore.predict.quality import Quality
from knnstore.predict.tasks import Task
from knnstore.values.metrics import Metric


class Tuning(NamedTuple):
    """What was chosen when the store had `points` points, and its leave-one-out `quality`.

    metric: that of tuned predictions. Searches keep the store's.
    weights: how the k nearest count: "uniform", "exponential" in the distance, or by a "local fit".
    trend: how fully neighbours' targets are adjusted by the trend of each column, from 0 to 1.
    logarithms: whether the targets are averaged as logarithms.
    columns: each column's share of the learned distance, largest first. It is empty if the distance was kept.
    giveaways: the columns that, alone, all but give the target away.
    """

    task: Task
    points: int
    metric: Metric
    k: int
    weights: Literal["uniform", "exponential", "local fit"]
    trend: float
    logarithms: bool
    columns: dict[str, float]
    giveaways: list[str]
    quality: Quality

    @property
    def scores(self) -> dict[str, float]:
        return self.quality.scores

    def as_dict(self) -> dict[str, Any]:
        """In JSON's types."""
        return self._asdict() | {"quality": self.quality.as_dict()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Tuning":
        return cls(**fields)._replace(quality=Quality.from_dict(fields["quality"]))
