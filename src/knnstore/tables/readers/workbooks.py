"""Excel workbooks."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from knnstore.errors import InputError
from knnstore.tables.readers.grids import GridTable
from knnstore.tables.readers.input_file import InputFile, optional_module
from knnstore.tables.readers.layout import GridRow, find_decimal
from knnstore.tables.table import Reading, Table
from knnstore.values.messages import listed


def workbook_table(file: InputFile, reading: Reading, expected: Sequence[str], cleanup: ExitStack) -> Table:
    openpyxl = optional_module("openpyxl", "Reading .xlsx", "xlsx")
    with file.parsed_as("xlsx"), warnings.catch_warnings(action="ignore"):
        sheets = _sheets(openpyxl, cleanup.enter_context(file.path.open("rb")), data_only=True)
        shown = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"] or list(sheets)
        # A program that cannot calculate saves 0 or nothing for each formula, and asks for this.
        with zipfile.ZipFile(file.path) as archive:
            is_uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        heads = {title: list(islice(sheet.iter_rows(values_only=True), 200)) for title, sheet in sheets.items()}
        sizes = {title: sum(value is not None for row in head for value in row) for title, head in heads.items()}
        title = reading.sheet or max(shown, key=sizes.__getitem__)
    if title not in sheets:
        raise InputError(f"{file.label} has no sheet {title!r}; its sheets are {listed(list(sheets))}")

    # Numbers stored as text have a decimal mark of their own, and the true numbers are written to match.
    texts = [(number, [v for v in row if isinstance(v, str)]) for number, row in enumerate(heads[title], 1)]
    decimal = reading.decimal or find_decimal(file.label, texts, ";") or "."
    width = max(map(len, heads[title]), default=0)

    @cache
    def formula_rows() -> dict[int, list[int]]:
        """The columns of each row's formulas. They take a reading of their own, so only a suspect cell asks."""
        with file.path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            rows = enumerate(_sheets(openpyxl, stream, data_only=False)[title].iter_rows(), 1)
            found = ((number, [cell.column for cell in cells if cell.data_type == "f"]) for number, cells in rows)
            return {number: columns for number, columns in found if columns}

    def rows() -> Iterator[GridRow]:
        with file.parsed_as("xlsx"):
            for number, cells in islice(enumerate(sheets[title].iter_rows(), 1), reading.skip, None):
                for cell in cells:
                    is_suspect = cell.value is None or (is_uncalculated and cell.value == 0)
                    if (
                        is_suspect
                        and cell.data_type == "n"
                        and getattr(cell, "column", 0)
                        and cell.column in formula_rows().get(number, ())
                    ):
                        raise InputError(
                            f"{file.label}, cell {cell.coordinate} holds a formula with no saved value; "
                            "let a spreadsheet program calculate the file and save it"
                        )
                texts = [_text(cell, decimal) for cell in cells]
                yield number, texts + [""] * (width - len(texts))

    table = GridTable(file.label, rows, ",", replace(reading, decimal=decimal), expected)
    table.unit = "row"
    if len(sheets) > 1 and not reading.sheet:
        table.notes.insert(0, f"Read the sheet {title!r} of {len(sheets)}; --sheet picks another.")
    return table


def _sheets(openpyxl: Any, stream: Any, data_only: bool) -> dict[str, Any]:
    sheets = openpyxl.load_workbook(stream, read_only=True, data_only=data_only).worksheets
    for sheet in sheets:
        # Some programs write a wrong size, which would cut rows off.
        sheet.reset_dimensions()
    return {sheet.title: sheet for sheet in sheets}


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    # A format such as 00000 is how a sheet shows the leading zeros of a code.
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))
    return str(value)
