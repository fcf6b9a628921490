"""The single values that calls take: counts, accuracies, radii, paths and timeouts."""

import math
import os
from collections.abc import Iterable
from numbers import Real
from typing import Any, get_args

from knnstore.errors import InputError
from knnstore.values.limits import MAX_K
from knnstore.values.messages import shown
from knnstore.values.options import IncludeName, SearchOptions
from knnstore.values.sequences import kind_of

DEFAULT_RECALL = 0.99
INCLUDABLE = get_args(IncludeName)


def checked_integer(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    if kind_of(type(value)) != "int" or not least <= int(value) <= most:
        limit = "" if most == math.inf else f" and at most {most:,}"
        raise InputError(f"{name} must be an integer of at least {least}{limit}, not {shown(value)}")
    return int(value)


def checked_k(k: Any) -> int:
    return k if type(k) is int and 1 <= k <= MAX_K else checked_integer(k, "k", most=MAX_K)


def checked_field(field: Any, name: str) -> str:
    if not isinstance(field, str) or not field:
        raise InputError(f"{name} must be the name of a metadata field, not {shown(field)}")
    return str.__str__(field)


def checked_include(include: Any) -> tuple[str, ...]:
    if include is None:
        return ()
    names = tuple(include) if isinstance(include, Iterable) and not isinstance(include, str) else (include,)
    for name in names:
        if not isinstance(name, str) or name not in INCLUDABLE:
            raise InputError(f"include may name {', '.join(INCLUDABLE)}, not {shown(name)}")
    return names


def checked_options(options: Any, known: Any = SearchOptions) -> Any:
    for name in options:
        if name not in known.__optional_keys__:
            raise InputError(f"unknown option {name!r}; this call takes {', '.join(known.__annotations__)}")
    return options


def checked_page(limit: Any, offset: Any) -> slice:
    start = checked_integer(offset, "offset", least=0)
    return slice(start, None if limit is None else start + checked_integer(limit, "limit", least=0))


def checked_accuracy(recall: Any, rho: Any, metric: str) -> tuple[float, float]:
    """(recall, rho), of which the one not asked for is 1."""
    if rho is None:
        if recall is None:
            return DEFAULT_RECALL, 1.0
        recall = _real_number(recall, "recall")
        if not 0 < recall <= 1:
            raise InputError(f"recall must be above 0 and at most 1, not {recall}")
        return recall, 1.0
    if recall is not None:
        raise InputError("give recall or rho, not both")
    if metric == "dot":
        raise InputError("rho bounds a ratio of distances, which has no meaning under the dot metric; use recall")
    rho = _real_number(rho, "rho")
    if not 1 <= rho < math.inf:
        raise InputError(f"rho must be finite and at least 1, not {rho}")
    return 1.0, rho


def checked_coverage(coverage: Any) -> float:
    if not 0 < (share := _real_number(coverage, "coverage")) < 1:
        raise InputError(f"coverage must be above 0 and below 1, such as 0.9, not {shown(coverage)}")
    return share


def checked_radius(radius: Any, metric: str | None = None) -> float:
    """The radius as a float. Only dot has negative distances, so other metrics refuse a negative radius."""
    radius = _real_number(radius, "radius")
    if math.isnan(radius):
        raise InputError("radius must be a number, not NaN")
    if radius < 0 and metric not in (None, "dot"):
        raise InputError(f"radius must be at least 0 under the {metric} metric, not {radius}")
    return radius


def checked_path(path: Any) -> str:
    """The path with links resolved, so that neither a later chdir nor a changed link moves the store."""
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InputError(f"the path must name a folder, not {shown(path)}")
    return os.path.realpath(os.fsdecode(path))


def checked_timeout(timeout: Any) -> float | None:
    if timeout is not None and (not isinstance(timeout, Real) or not float(timeout) >= 0):
        raise InputError(f"timeout must be None or a number of seconds, not {shown(timeout)}")
    return None if timeout is None else float(timeout)


def _real_number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    if kind_of(type(value)) not in ("int", "float"):
        raise InputError(f"{name} must be a number, not {shown(value)}")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is too large: {shown(value)}") from None
