"""Stored values as valid JSON, and back. What JSON lacks is an object of one key, such as {"$float": "nan"}."""

import base64
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from knnstore.values.extensions import EXTENSIONS, extension_of

Tags = Mapping[str, Callable[[Any], Any]]

FIRST_TAGS: Tags = {"$bytes": base64.b64decode}
TAGS: Tags = {
    **FIRST_TAGS,
    "$float": float,
    "$dict": dict,
    **{extension.tag: extension.restored for extension in EXTENSIONS.values()},
}


def to_json(value: Any, **options: Any) -> str:
    """JSON to be read by people and other programs, in which dates and the like are plain text."""
    return json.dumps(spelled(value, exact=False), **options)


def spelled(value: Any, exact: bool = True) -> Any:
    """The value in JSON's types. If `exact`, `restored` gives it back as it is."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, list):
        is_finite_vector = set(map(type, value)) == {float} and math.isfinite(sum(value))
        return value if is_finite_vector else [spelled(item, exact) for item in value]
    if isinstance(value, dict):
        items = {key: spelled(item, exact) for key, item in value.items()}
        return {"$dict": list(items.items())} if exact and _tag(items, TAGS) else items
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if extension := extension_of(value):
        plain = spelled(extension.plain(value), exact)
        return {extension.tag: plain} if exact else plain
    return spelled(value.tolist(), exact)


def restored(value: Any, tags: Tags = TAGS) -> Any:
    """What `spelled` was given. Under `FIRST_TAGS`, what the first version of exports meant."""
    if isinstance(value, list):
        return [restored(item, tags) for item in value]
    if not isinstance(value, dict):
        return value
    items = {key: restored(item, tags) for key, item in value.items()}
    return tags[tag](items[tag]) if (tag := _tag(items, tags)) else items


def _tag(items: dict, tags: Tags) -> str | None:
    return key if len(items) == 1 and (key := next(iter(items))) in tags else None
