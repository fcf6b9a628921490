"""CSV, TSV and their relatives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from knnstore.errors import InputError
from knnstore.tables.readers.files import MAX_LINE, File
from knnstore.tables.readers.grids import GridTable
from knnstore.tables.readers.layout import Row
from knnstore.tables.table import Reading, Table

# Where two split the rows equally well, the earlier wins: "1,5;2,5" has decimal commas.
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(r"sep=(.)\s*", re.DOTALL)
_SPACES_AFTER_LAST_QUOTE = re.compile(r'(?<=[^"]") +(?=[\r\n]*\Z)')


def first_lines(file: File, reading: Reading) -> list[str]:
    """Enough lines to tell how the file is written."""
    lines: list[str] = []
    size = 0
    for line in islice(file.lines(reading.encoding), reading.skip, (reading.skip or 0) + 200):
        if "\0" in line[:4]:
            raise file.wrong_encoding(reading.encoding)
        lines.append(line)
        size += len(line)
        if size > 1 << 20:
            break
    return lines


def delimited_table(file: File, reading: Reading, expected: Sequence[str]) -> Table:
    # The module's own limit, 128 KiB, is less than a long embedding or document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = first_lines(file, reading)
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(reading.separator or "", reading.separator)
    separator = separator or (hint[1] if hint else _best_separator(lines))
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"the separator must be one character, 'tab' or 'space', not {separator!r}")
    skipped = (reading.skip or 0) + bool(hint)

    def rows() -> Iterator[Row]:
        reader = _split(islice(file.lines(reading.encoding), skipped, None), separator)
        line = skipped + 1
        try:
            for cells in reader:
                yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{file.label}, line {line} has a quote that is misplaced or never closed") from error

    return GridTable(file.label, rows, separator, reading, expected)


def _split(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    if separator == " ":
        lines = (line.strip() for line in lines)
    else:
        lines = (_SPACES_AFTER_LAST_QUOTE.sub("", line) if '" ' in line else line for line in lines)
    # Strict, since a stray quote would otherwise swallow the rows after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _best_separator(lines: list[str]) -> str:
    """The separator that gives the most rows the same number of cells."""
    lines = [line for line in lines if line.strip()]

    def share_of_even_rows(separator: str) -> float:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(map(len, _split(lines, separator, strict=False)))
        return max((count for width, count in widths.items() if width > 1), default=0) / (widths.total() or 1)

    shares = {separator: share_of_even_rows(separator) for separator in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    # Spaces also split any column of phrases, so they come last.
    if shares[best] <= 0.5 and share_of_even_rows(" ") > 0.9:
        return " "
    return best if shares[best] else ","
