"""Values as CSV cells that no spreadsheet will run, and back."""

import re
from typing import Any

from knnstore.values.extensions import extension_of
from knnstore.values.text_forms import spelled, to_json

# A spreadsheet that expects another separator also starts a cell after each of these, within quotes or not.
_PIECE = re.compile(r"[^;\t\r\n]+")
# Apostrophes count, so that a guard can be told from an apostrophe that was typed.
_FORMULA_START = re.compile(r"""'*[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20]""")
_SIGNS_OR_NUMBER = re.compile(r"'* *(?:[-+=@/]+|[-+][$€£¥]?[0-9.,]+(?:[eE][-+]?[0-9]+)?%?) *")


def _is_formula(piece: str) -> bool:
    return bool(_FORMULA_START.match(piece)) and not _SIGNS_OR_NUMBER.fullmatch(piece)


def csv_cell(value: Any) -> Any:
    """Structures become JSON. Text stays as it is, but for an apostrophe before each part that would be run."""
    if not isinstance(value, str | int | float) and extension_of(value):
        value = spelled(value, exact=False)
    if isinstance(value, list | dict | bytes):
        first, *others = to_json(value).split(";")
        # An escaped semicolon starts no cell, and is still the same JSON.
        return first + "".join(("\\u003b" if _FORMULA_START.match(piece) else ";") + piece for piece in others)
    if isinstance(value, str):
        return _PIECE.sub(lambda piece: "'" * _is_formula(piece[0]) + piece[0], value)
    return value


def csv_text(cell: str) -> str:
    """The text that `csv_cell` made this cell from."""
    return _PIECE.sub(lambda piece: piece[0].removeprefix("'") if _is_formula(piece[0]) else piece[0], cell)
