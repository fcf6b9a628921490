"""The columns that tuning weighs, each of which may have several coordinates."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np


class Column(NamedTuple):
    """A category is one-hot, a time is a date's trend, and a cycle is a place on a circle, such as the season."""

    name: str
    kind: Literal["number", "category", "time", "cycle", "vector"]
    width: int = 1


def column_of(columns: Sequence[Column]) -> np.ndarray:
    """The number of each coordinate's column, shape (dim,)."""
    return np.repeat(np.arange(len(columns)), [column.width for column in columns])


def have_kind(columns: Sequence[Column], *kinds: str) -> np.ndarray:
    """Whether each coordinate is of one of these kinds, shape (dim,)."""
    return np.array([column.kind in kinds for column in columns])[column_of(columns)]


def by_column(values: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Values (..., dim), summed over each column's coordinates."""
    if len(columns) == values.shape[-1]:
        return values
    return np.add.reduceat(values, np.cumsum([0, *(column.width for column in columns[:-1])]), axis=-1)


def named_shares(amounts: np.ndarray, columns: Sequence[Column]) -> dict[str, float]:
    """Each column's share of the amounts (columns,), largest first."""
    shares = amounts / (amounts.sum() or 1)
    return {columns[at].name: float(shares[at]) for at in np.argsort(-shares, kind="stable")}
