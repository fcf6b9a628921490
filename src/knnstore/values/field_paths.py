"""What a dotted name reaches in a point's metadata."""

from typing import Any

from knnstore.values.limits import MAX_FIELD_NAME_BYTES

LIST_TYPES = frozenset({list, tuple, set, frozenset})


def heads(path: str) -> list[str]:
    """The top-level fields that a path may lead through."""
    return [path[:at] for at, character in enumerate(path[: MAX_FIELD_NAME_BYTES + 1]) if character == "."]


def reached(value: Any, path: str) -> list:
    """The values at a path. A dot walks into dicts, and lists of them, unless a dict has a key of that very name."""
    if type(value) in LIST_TYPES:
        return [found for item in value if type(item) is dict for found in reached(item, path)]
    if type(value) is not dict:
        return []
    if path in value:
        return [value[path]]
    keys = [key for key in value if type(key) is str and path.startswith(f"{key}.")]
    return [found for key in keys for found in reached(value[key], path[len(key) + 1 :])]
