"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from knnstore.errors import InputError
from knnstore.tables.cells import is_number
from knnstore.tables.readers.grids import GridTable
from knnstore.tables.readers.input_file import MAX_LINE, InputFile
from knnstore.tables.readers.layout import GridRow
from knnstore.tables.table import Reading, Table

# Where two split the rows equally well, the earlier wins: "1,5;2,5" has decimal commas.
_SEPARATORS = "\t;|, "
_CONVINCING_SHARE = 2 / 3
_QUOTED = re.compile(r'"[^"]*"|\[[-+.0-9eE ]*\]')
_EXCEL_HINT = re.compile(r"sep=(.)\s*", re.DOTALL)
_SPACES_AFTER_LAST_QUOTE = re.compile(r'(?<=[^"]") +(?=[\r\n]*\Z)')


def delimited_table(file: InputFile, reading: Reading, expected: Sequence[str]) -> Table:
    # The module's own limit, 128 KiB, is less than a long embedding or document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = file.first_lines(reading)
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(reading.separator or "", reading.separator)
    separator = separator or (hint[1] if hint else _find_separator(file.label, lines))
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"the separator must be one character, 'tab' or 'space', not {separator!r}")
    skipped = (reading.skip or 0) + bool(hint)

    def rows() -> Iterator[GridRow]:
        reader = _split(islice(file.lines(reading.encoding), skipped, None), separator)
        line = skipped + 1
        try:
            for cells in reader:
                yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{file.label}, line {line} has a quote that is misplaced or never closed") from error

    return GridTable(file.label, rows, separator, reading, expected)


def _split(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    else:
        lines = (_SPACES_AFTER_LAST_QUOTE.sub("", line) if '" ' in line else line for line in lines)
    # Strict, since a stray quote would otherwise swallow the rows after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _find_separator(label: str, lines: list[str]) -> str:
    """Of the marks that the rows have outside quotes, the one that splits the most rows into equally many cells."""
    rows = [row.strip(" ") for row in _QUOTED.sub("_", "".join(lines)).splitlines() if row.strip()]
    below_titles = rows[len(rows) // 2 :]
    # A mark that just half of those rows have may be a title's, unless the last row has it.
    marks = [
        mark
        for mark in _SEPARATORS
        if rows and 2 * sum(mark in row for row in below_titles) + (mark in rows[-1]) > len(below_titles)
    ]
    # Spaces also stand between words, so they come last. A single column has no mark at all.
    best = max(marks, key=lambda mark: mark != " " and _even_share(mark, rows), default=",")
    if (
        best == " "
        and all(map(is_number, below_titles))
        and _count_numbers(" ", below_titles) <= len(below_titles[:10])
    ):
        return ","  # One column of amounts, such as "$ 200".
    if " " in marks and best != "\t" and _count_numbers(" ", below_titles) > _count_numbers(best, below_titles):
        by_spaces, by_best = _even_share(" ", [" ".join(row.split()) for row in rows]), _even_share(best, rows)
        if by_spaces == by_best:
            raise InputError(f"{label} could be split at spaces or at {best!r}; pass --separator space or {best!r}")
        if by_spaces > by_best:
            return " "
    for rival in takewhile(lambda mark: mark != best, marks):
        parts_members = rival == "|" and rival not in rows[0] and _even_share(best, rows) == 1
        if not parts_members and _even_share(rival, below_titles) >= _CONVINCING_SHARE:
            raise InputError(f"{label} could be split at {rival!r} or at {best!r}; pass one of them as --separator")
    return best


def _count_numbers(mark: str, rows: list[str]) -> int:
    """The cells that are numbers, in a few of the rows."""
    return sum(is_number(cell) for row in rows[:10] for cell in row.split(mark)[:100])


def _even_share(mark: str, rows: list[str]) -> float:
    return max(Counter(row.count(mark) for row in rows if mark in row).values()) / len(rows)
