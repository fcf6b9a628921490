"""Vectors whose columns have names, put in the order of a store's columns."""

from collections.abc import Callable, Set
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.values.messages import listed
from knnstore.values.sequences import real_array


def column_names(X: Any) -> list[str] | None:
    """Those of a pandas, polars or Arrow table, or the labels of one row of a pandas table or of a list's first."""
    if isinstance(X, list | tuple):
        return column_names(X[0]) if X and _is_row(X[0]) else None
    if _is_row(X):
        return list(map(str, X.index))
    # pandas would also find a column of that name.
    names = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", None)
    return None if names is None else list(map(str, names))


def are_positions(names: list[str]) -> bool:
    """Whether the names are those that pandas and polars give the columns of a bare array."""
    return all(name.removeprefix("column_") == str(position) for position, name in enumerate(names))


def in_order(X: Any, stored_names: Callable[[], list[str] | None]) -> Any:
    """X with the store's columns in the store's order. What has no names, on either side, goes by position."""
    names = column_names(X)
    if names is None or (stored := stored_names()) is None:
        return X
    if isinstance(X, list | tuple):
        return [in_order(row, lambda: stored) for row in X]
    positions = {name: position for position, name in enumerate(names)}
    if names == stored:
        return X
    if len(positions) == len(names) == len(stored) and positions.keys() == set(stored):
        return real_array(X, "the vectors")[..., [positions[name] for name in stored]]
    if are_positions(names) or are_positions(stored):
        return X
    known = set(stored)
    faults = {
        "lack": [name for name in stored if name not in positions],
        "have the unknown": [name for name in names if name not in known],
    }
    cause = " and ".join(f"{fault} {listed(found)}" for fault, found in faults.items() if found) or "repeat a name"
    raise InputError(
        f"the columns are matched to the store's by name, but they {cause}; to go by position, pass a NumPy array"
    )


def _is_row(X: Any) -> bool:
    """A pandas Series of numbers, not one of vectors or sets."""
    return (
        hasattr(X, "iloc") and X.ndim == 1 and len(X) > 0 and not isinstance(X.iloc[0], Set) and not np.ndim(X.iloc[0])
    )
