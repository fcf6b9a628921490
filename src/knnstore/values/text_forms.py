"""Stored values as JSON and as CSV cells, and back."""

import base64
import json
from typing import Any

_BYTES_KEY = "$bytes"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


def to_json(value: Any, **options: Any) -> str:
    def encode(item: Any) -> Any:
        return {_BYTES_KEY: base64.b64encode(item).decode()} if isinstance(item, bytes) else item.tolist()

    return json.dumps(value, default=encode, **options)


def with_bytes(value: Any) -> Any:
    """Parsed JSON, with the bytes that `to_json` spelled out."""
    if isinstance(value, list):
        return [with_bytes(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_BYTES_KEY}:
        return base64.b64decode(value[_BYTES_KEY])
    return {key: with_bytes(item) for key, item in value.items()}


def csv_cell(value: Any) -> Any:
    """Structures become JSON, and text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, list | dict | bytes):
        return to_json(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
