"""The meaning of one cell: a number in some spelling, a category, or nothing."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from knnstore.tables.table import Cells, Table
from knnstore.values.extensions import extension_of

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# These stand for an absent measurement too, but are good class labels.
WEAK_MISSING_WORDS = frozenset({"none", "-", "."})
BOOLEANS = {"true": True, "false": False}
ZERO_PADDED = re.compile(r"0[0-9]+")
DASHES = frozenset("-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}")
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,38}")

_DRESSED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])?[$€£¥]? {0,20}(?P<digits>[-+0-9.,' eE]+?) ?(?P<end>[$€£¥%-])?(?(open)\))"
)
_SPELLINGS = {
    point: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{point}][0-9]*)?|[{point}][0-9]+)"
        r"(?:[eE][-+]?[0-9]+)?"
    )
    for point, group in (".,", ",.")
}
_ACCOUNTING_ZERO = re.compile(r"[$€£¥] *-|- *[$€£¥]")
_LONGEST_NUMBER = 400


def spelled_number(text: str, decimal: str) -> float | None:
    """The value of a number as spreadsheets show it, such as "$1,200.50", "(3)" or "12%"; None for other text."""
    if len(text) > _LONGEST_NUMBER:
        return None
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()
    if _ACCOUNTING_ZERO.fullmatch(text):
        return 0.0
    match = _DRESSED.fullmatch(text)
    if not match or not _SPELLINGS[decimal].fullmatch(match["digits"]):
        return None
    value = float(re.sub(rf"[^-+0-9eE{decimal}]", "", match["digits"]).replace(",", "."))
    if match["open"] or "-" in (match["sign"], match["end"]):
        value = -value
    return value / 100 if match["end"] == "%" else value


def is_number(text: str) -> bool:
    return spelled_number(text, ".") is not None or spelled_number(text, ",") is not None


def is_dash(cell: Any) -> bool:
    return isinstance(cell, str) and cell.strip() in DASHES


def is_numeric_array(cells: Cells) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf"


def as_list(cells: Cells) -> list[Any]:
    return cells.tolist() if isinstance(cells, np.ndarray) else list(cells)


def spelling(text: str) -> str:
    """A text without the differences that nobody sees."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", "").split())


def twin_texts(texts: Iterable[str], key: Callable[[str], str] = folded) -> list[str]:
    """Two different texts with the same key, if there are any."""
    seen: dict[str, str] = {}
    for text in sorted(set(texts)):
        if (other := seen.setdefault(key(text), text)) != text:
            return [other, text]
    return []


def builtin_value(value: Any, keeps_types: bool = False) -> Any:
    """A value from a typed file, in JSON's types, or in any that metadata can hold."""
    if isinstance(value, np.ndarray | np.generic) and not (keeps_types and extension_of(value)):
        value = value.tolist()
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): builtin_value(item, keeps_types) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [builtin_value(item, keeps_types) for item in value]
    if keeps_types and extension_of(value):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else str(value)


class CellReader:
    """Reads cells under one file's conventions: its decimal mark, its words for "missing", and what a dash means."""

    def __init__(self, decimal: str | None, missing: Iterable[str] = (), dash: str | None = None) -> None:
        self.decimal = decimal
        own_words = {folded(word) for word in missing}
        self.dash = dash or ("missing" if own_words & DASHES else None)
        self._unlabelled = MISSING_WORDS | own_words
        self._missing = self._unlabelled | WEAK_MISSING_WORDS
        self._missing_numbers = [value for word in own_words if (value := spelled_number(word, ".")) is not None]

    @classmethod
    def of(cls, table: Table) -> "CellReader":
        return cls(table.decimal, table.missing, table.dash)

    def is_missing(self, cell: Any, *, as_label: bool = False) -> bool:
        if isinstance(cell, str):
            return folded(cell) in (self._unlabelled if as_label else self._missing)
        return cell is None or (isinstance(cell, int | float) and (cell != cell or cell in self._missing_numbers))

    def number(self, cell: Any) -> float:
        """NaN for a missing cell, and infinity for one that is no finite number."""
        if is_dash(cell):
            return 0.0 if self.dash == "zero" else math.nan
        if self.is_missing(cell):
            return math.nan
        if isinstance(cell, str):
            values = {spelled_number(cell, mark) for mark in self.decimal or ".,"} - {None}
            value = values.pop() if len(values) == 1 else None
            return math.inf if value is None else value
        if isinstance(cell, bool) or not isinstance(cell, int | float | Decimal | np.number):
            return math.inf
        return math.inf if isinstance(cell, int) and cell.bit_length() > 1000 else float(cell)

    def numbers(self, cells: Cells) -> np.ndarray:
        """`number` for a whole column. A numeric array keeps its type."""
        values = cells if is_numeric_array(cells) else self._plain_numbers(cells)
        if values is None:
            known: dict[str, float] = {cell: self.number(cell) for cell in {c for c in cells if isinstance(c, str)}}
            values = np.array([known[cell] if isinstance(cell, str) else self.number(cell) for cell in as_list(cells)])
        return np.where(np.isin(values, self._missing_numbers), np.nan, values) if self._missing_numbers else values

    def _plain_numbers(self, cells: Cells) -> np.ndarray | None:
        """The quick way, for a column in which float() reads every cell correctly."""
        try:
            if not isinstance(cells[0], str):
                return np.array(cells, np.float64) if set(map(type, cells)) <= {int, float, type(None)} else None
            joined = "\0".join(cells)
            if "_" in joined or (self.decimal == "," and "." in joined):
                return None
            if self.decimal == ",":
                return np.array(joined.replace(",", ".").split("\0"), np.float64).reshape(len(cells))
            return np.array(cells, np.float64)
        except (ValueError, TypeError, OverflowError):
            return None

    def category(self, cell: Any, apart: Collection[str] = ()) -> str:
        """One spelling for each category: "" if missing, and the same for Red and red, or for 020, 20 and 20.0.

        Where that spelling is in `apart`, the cell keeps its own.
        """
        if self.is_missing(cell):
            return folded(cell) if "" in apart and not self.is_missing(cell, as_label=True) else ""
        if not is_dash(cell) and math.isfinite(value := self.number(cell)) and abs(value) < 1e15:
            return str(int(value)) if value.is_integer() else repr(value)
        text = cell if isinstance(cell, str) else json.dumps(builtin_value(cell), default=str).strip('"')
        common = folded(text).removesuffix(".")
        return spelling(text).removesuffix(".") if common in apart else common

    def categories(self, cells: Cells, apart: Collection[str] = ()) -> list[str]:
        values = as_list(cells)
        known = {cell: self.category(cell, apart) for cell in {cell for cell in values if isinstance(cell, str)}}
        return [known[cell] if isinstance(cell, str) else self.category(cell, apart) for cell in values]

    def typed(self, text: str, keeps_types: bool = True) -> Any:
        """The number or truth value that a text spells, or the text if it spells none or would lose digits."""
        if PLAIN_INTEGER.fullmatch(text):
            return int(text) if keeps_types or -(2**63) <= int(text) < 2**63 else text
        if text.isdecimal():
            return text
        value = self.number(text)
        if math.isnan(value):
            return None
        return BOOLEANS.get(text.lower(), text) if math.isinf(value) else value
