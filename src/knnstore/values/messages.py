"""Counts, names and values as they appear in messages."""

import reprlib
from collections.abc import Sequence
from typing import Any
from uuid import UUID

import numpy as np

from knnstore.errors import InputError


class RowError(InputError):
    """Its arguments are pieces of text, and lists of the rows at fault, counted from 0 within a batch."""

    def __str__(self) -> str:
        return self.worded("row")

    def worded(self, unit: str, places: Sequence[int | str] | None = None) -> str:
        """The message, with row i called `unit` number `places[i]`."""

        def named(rows: list[int]) -> str:
            numbers = [str(row if places is None else places[row]) for row in rows]
            return f"{unit}{'s' * (len(rows) > 1)} {' and '.join(numbers)}"

        return "".join(part if isinstance(part, str) else named(part) for part in self.args)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(names: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def shown(value: Any) -> str:
    """A value as it appears in a message: short, however large it is."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return str(value) if isinstance(value, UUID) else reprlib.repr(value)
