"""What filters make of a value: the scale that it lies on, and its key there. Keys of one scale compare exactly."""

import math
import sys
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from typing import Any
from uuid import UUID

from knnstore.values.limits import EXACT_IN_FLOAT, LARGEST_ID, SMALLEST_ID
from knnstore.values.times import measured_time

# Beside those of `times`. Numbers are kept apart from symbols because Python takes True for 1, and filters must not.
NUMBER, LONG_NUMBER, SYMBOL = "number", "long number", "symbol"
# Stands for a dict, a nested list or an empty list: the field exists, but equals nothing.
OPAQUE = object()
SYMBOL_TYPES = frozenset({str, bool, bytes, type(None)})


def scaled(value: Any) -> tuple[str, Any]:
    cls = type(value)
    if cls in SYMBOL_TYPES:
        return SYMBOL, value
    if cls is float or (cls is int and SMALLEST_ID <= value <= LARGEST_ID):
        return NUMBER, value
    if time := measured_time(value):
        return time
    if isinstance(value, int | Decimal | Fraction):
        return _scaled_number(value)
    if isinstance(value, UUID | IPv4Address | IPv6Address):
        return SYMBOL, str(value)
    return SYMBOL, value.as_posix() if isinstance(value, PurePath) else OPAQUE


def split(number: Any) -> tuple[float, float]:
    """The nearest float and what is left over. Such pairs are ordered as the numbers are."""
    if type(number) is float:
        return number, 0
    nearest = _nearest_float(number)
    if type(number) is not int and not EXACT_IN_FLOAT <= abs(nearest) <= 2 * LARGEST_ID:
        # No stored integer leaves a remainder here, so the sign is enough.
        return nearest, (number > nearest) - (number < nearest)
    return nearest, _nearest_float((number if type(number) is int else Fraction(number)) - int(nearest))


def _scaled_number(value: Any) -> tuple[str, Any]:
    if isinstance(value, Decimal) and not value.is_finite():
        return NUMBER, math.nan if value.is_nan() else float(value)
    if SMALLEST_ID <= value <= LARGEST_ID and value == int(value):
        return NUMBER, int(value)
    nearest = _nearest_float(value)
    # Decimal("19.99") is the 19.99 that people type.
    if nearest == value or (abs(nearest) < EXACT_IN_FLOAT and Decimal(repr(nearest)) == value):
        return NUMBER, nearest
    return LONG_NUMBER, value


def _nearest_float(number: Any) -> float:
    return float(max(-sys.float_info.max, min(number, sys.float_info.max)))
