"""Filters as people type them, such as rooms>=3."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

from knnstore import Store
from knnstore.errors import InputError
from knnstore.tables.cells import CellReader
from knnstore.tables.stored_columns import field_name
from knnstore.values.conditions import TEXT_TESTS

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|<>|==|\^=|~=|=|<|>)\s*(.*)", re.DOTALL)
_SECOND_CONDITION = re.compile(r"\s(and|or|&&?|\|\|?)\s+\w[^<>=]*[<>=]", re.IGNORECASE)
QUOTED = re.compile(r"""(['"])(.*)\1""", re.DOTALL)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_OPERATORS = {"<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte", "=": "$in", "==": "$in", "!=": "$nin", "<>": "$nin"}
_OPERATORS |= {"^=": "$prefix", "~=": "$contains"}


def parse_where(store: Store, conditions: Sequence[str]) -> dict[str, Any]:
    """The keywords that hold a call to the points meeting every condition: `where`, or none."""
    return {"where": {"$and": [_condition(store, text.strip()) for text in conditions]}} if conditions else {}


def _condition(store: Store, text: str) -> dict[str, Any]:
    if text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--where is not valid JSON: {error}") from error
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(f"--where takes a condition such as city=Ames or 'rooms>=3', or JSON, not {text!r}")
    field, operator, spelled = field_name(store, match[1]), _OPERATORS[match[2]], match[3]
    if (not spelled and operator != "$in") or _SECOND_CONDITION.search(spelled):
        raise InputError(f"--where takes one field and one value, not {text!r}; repeat the option, or give JSON")
    if quoted := QUOTED.fullmatch(spelled):
        # Quotes as in SQL, unless they are part of the stored text.
        return {field: {operator: [quoted[2], spelled] if operator in ("$in", "$nin") else quoted[2]}}
    value = spelled if operator in TEXT_TESTS else _typed(spelled)
    if operator not in ("$in", "$nin"):
        return {field: {operator: value}}
    # A shell cannot tell 3 from "3", so either matches. A long fraction may have been stored as a float.
    is_fraction = isinstance(value, Decimal) and "." in spelled
    return {field: {operator: [value, spelled, *([float(value)] if is_fraction else [])]}}


def _typed(text: str) -> Any:
    if _PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)  # with every digit
    with suppress(ValueError):
        if str(UUID(text)) == text.lower():
            return UUID(text)
    value = CellReader(".").typed(text)
    return text if value is None else value
