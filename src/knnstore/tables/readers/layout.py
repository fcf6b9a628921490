"""Where the table is in a grid of text: title rows, the header, the columns in use and the decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from knnstore.errors import InputError
from knnstore.tables.cells import MISSING_WORDS, WEAK_MISSING_WORDS, is_number, spelled_number
from knnstore.tables.table import Reading, name_key
from knnstore.tables.vector_cells import vector_of

# A row's line number and its cells.
GridRow = tuple[int, list[str]]

_MOST_TITLE_ROWS = 30
_ROWS_TO_JUDGE_BY = 30
_ENDS_IN_ZERO = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{2}0")
_MARKED_DIGITS = re.compile(r"[0-9][.,]|[.,][0-9]")


@dataclass(frozen=True)
class Layout:
    titles: int
    header: list[str] | None
    width: int

    @property
    def rows_above_data(self) -> int:
        return self.titles + (self.header is not None)


def find_layout(label: str, sample: list[GridRow], reading: Reading, expected: Sequence[str]) -> Layout:
    """Lay out the first non-blank rows. `expected` holds names that a header is likely to have."""
    rows = [[cell.strip() for cell in cells] for _, cells in sample[: _MOST_TITLE_ROWS + _ROWS_TO_JUDGE_BY]]
    keys = {name_key(name) for name in expected if not is_number(name)}
    titles = 0 if reading.skip is not None else _count_titles(rows, keys)
    first, body = rows[titles], rows[titles + 1 :]
    has_header = reading.header
    if has_header is None:
        has_header = _is_header(first, body, keys)
        if not has_header and _counts_columns(first, body):
            if "0" not in first[:2] or all(cell.isdecimal() or not is_number(cell) for row in body for cell in row):
                raise InputError(
                    f"{label}, line {sample[titles][0]} could be column names or data; pass --header or --no-header"
                )
            has_header = True
    if not has_header:
        return Layout(titles, None, len(first))
    # R leaves the column of row names out of the header.
    if (
        len(body) > 1
        and len(first) > 1
        and all(len(row) == len(first) + 1 and row[0] == str(n) for n, row in enumerate(body, 1))
        and body[0][-1]
    ):
        first = ["", *first]
    return Layout(titles, first, len(first))


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_WORDS and cell.lower() not in WEAK_MISSING_WORDS and not is_number(cell)


def _count_titles(rows: list[list[str]], keys: set[str]) -> int:
    """Only rows of words are titles, and only above a fuller row, so that data is never taken for one."""
    usual = sorted(map(_filled, rows))[len(rows) * 3 // 4]
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        is_full = _filled(row) >= usual or (_filled(row) == usual - 1 >= 2 and not row[0])
        if is_full or not _is_word(next(filter(None, row))):
            if not index or not is_full:
                return 0
            only_captions = usual > 2 and all(len(title) == 1 for title in rows[:index])
            is_names = not any(map(is_number, row)) and _is_header(row, rows[index + 1 :], keys)
            return index if only_captions or is_names else 0
    return 0


def _is_header(first: list[str], body: list[list[str]], keys: set[str]) -> bool:
    if any(name_key(cell) in keys for cell in first if cell):
        return True
    columns = [[row[at] for row in body[:_ROWS_TO_JUDGE_BY] if at < len(row)] for at in range(len(first))]
    over_numbers = [
        cell
        for cell, column in zip(first, columns, strict=True)
        if sum(map(is_number, column)) > sum(map(_is_word, column))
    ]
    if any(map(is_number, first)):
        words = sum(map(_is_word, over_numbers))
        # One word among numbers is a dirty cell, unless those numbers count columns.
        return words * 2 >= len(over_numbers) > 0 or (words > 0 and _is_run(first))
    if any(vector_of(cell) is not None and cell[-1] in "])}" for cell in first):
        return False
    return any(map(_is_word, over_numbers)) or not any(
        cell and cell in column for cell, column in zip(first, columns, strict=True)
    )


def _is_run(row: list[str]) -> bool:
    numbers = [cell for cell in row if is_number(cell)]
    if len(numbers) < 2 or not all(cell.isdecimal() for cell in numbers):
        return False
    return all(int(cell) == int(numbers[0]) + step for step, cell in enumerate(numbers))


def _counts_columns(first: list[str], body: list[list[str]]) -> bool:
    """Whether a row such as 0,1,2 or 2019,2020 is unlike the rows below it."""
    if not body or not _is_run(first):
        return False
    if "0" in first[:2] and (sum(map(is_number, first)) > 3 or not first[0]):
        return True
    below = [row[at] for row in body for at, cell in enumerate(first) if is_number(cell) and at < len(row)]
    is_years = all(len(cell) == 4 for cell in first if is_number(cell))
    if is_years:
        return not any(len(cell) == 4 and cell.isdecimal() for cell in below)
    return "0" in first[:2] and len(body) >= 5 and not any(cell.isdecimal() for cell in below)


def find_decimal(label: str, sample: list[GridRow], separator: str) -> str | None:
    """The decimal mark that most numbers need, or None if nothing in the sample shows it."""
    votes: Counter[str] = Counter()
    doubtful = None
    for line, cells in sample:
        for cell in filter(_MARKED_DIGITS.search, cells):
            point, comma = spelled_number(cell, "."), spelled_number(cell, ",")
            if (point is None) != (comma is None):
                votes["," if point is None else "."] += 1
            elif point != comma and ("," in cell or separator == ";"):
                doubtful = doubtful or (line, cell)
        if votes.total() > 500:
            break
    if votes:
        return votes.most_common(1)[0][0]
    doubtful = _thousands_point(sample) or (None if separator == "," else doubtful)
    if doubtful:
        raise InputError(
            f"{label}, line {doubtful[0]}: {doubtful[1]!r} could have a decimal mark or a thousands mark; "
            "pass --decimal . or --decimal ,"
        )
    return "." if separator == "," else None


def _thousands_point(sample: list[GridRow]) -> tuple[int, str] | None:
    """A cell such as 1.080 in a column that also has 896: no program writes decimals in both ways."""
    has_bare_number = {at for _, cells in sample for at, cell in enumerate(cells) if len(cell) < 4 and cell.isdecimal()}
    found = ((line, cells[at]) for line, cells in sample for at in has_bare_number if at < len(cells))
    return next((place for place in found if _ENDS_IN_ZERO.fullmatch(place[1])), None)


def looks_like_units(sample: list[GridRow]) -> bool:
    """Whether the first of these data rows has no number, and words where the next rows have numbers."""
    if len(sample) < 3:
        return False
    (_, first), (_, second), (_, third) = sample[:3]
    above_numbers = [unit for unit, a, b in zip(first, second, third, strict=False) if is_number(a) and is_number(b)]
    has_units = any(_is_word(unit.strip()) for unit in above_numbers) or set(first) <= {"-", ""}
    return has_units and len(above_numbers) > 1 and not any(map(is_number, first))
