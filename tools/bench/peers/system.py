"""What the comparison asks of each library, knnstore included."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tools.bench.datasets import DataSet


class Calls(NamedTuple):
    """A library's search at one setting. Only `one` and `many` are timed; reading their answers is not."""

    one: Callable[[np.ndarray], Any]
    many: Callable[[np.ndarray], Any]
    rows: Callable[[Any], Sequence[Sequence[int]]] = list  # the row numbers in what `many` returned

    @classmethod
    def looping(cls, one: Callable[[np.ndarray], Any], rows_of_one: Callable[[Any], Sequence[int]] = list) -> "Calls":
        """For a library that takes one query at a time."""
        return cls(one, lambda queries: list(map(one, queries)), lambda answers: list(map(rows_of_one, answers)))


class System(ABC):
    """One library's index of one data set, kept in `folder`."""

    name: str
    label: str
    package: str
    kind: str  # "memory", "persistent", "hashing" or "ours"
    query_limit: int | None = None  # slow libraries get only the first queries

    def __init__(self, data: DataSet, folder: Path) -> None:
        self.base, self.folder = data.base, folder
        self.count, self.dim = data.base.shape
        self.cosine = data.metric == "cosine"
        self.file = str(folder / "index")

    def warm_up(self) -> None:  # noqa: B027
        """Pay once-only costs, such as compiling, that the build's time should not hold."""

    @abstractmethod
    def build(self) -> None:
        """Index `base` on every core. This is timed, so a persistent library writes its files here."""

    def save(self) -> None:  # noqa: B027
        """Write an in-memory index to `folder`, untimed."""

    @abstractmethod
    def open(self) -> None:
        """Get ready to search what `folder` holds."""

    @abstractmethod
    def efforts(self, k: int) -> Sequence[float]:
        """Values of the main search setting, in the order of rising recall."""

    def variants(self, k: int) -> Sequence[int]:
        """Values of a second setting, in rising order: how many candidates to rerank."""
        return [0]

    @abstractmethod
    def calls(self, k: int, effort: Any, variant: int) -> Calls:
        """The search at one setting, good until the next is asked for."""

    @property
    def cells(self) -> int:
        """The number of lists for an inverted file: the power of two nearest 2 sqrt(n)."""
        return 1 << round(math.log2(self.count) / 2 + 1)


def ladder(low: int, high: int) -> list[int]:
    """Whole numbers from `low` to `high`, some 4% apart."""
    rungs = [low]
    while rungs[-1] < high:
        rungs.append(min(high, max(rungs[-1] + 1, round(rungs[-1] * 1.04))))
    return rungs
