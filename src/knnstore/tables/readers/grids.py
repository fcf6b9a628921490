"""Rows of text cells as a table: what CSV files and worksheets share."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from knnstore.errors import InputError
from knnstore.tables.cells import is_number
from knnstore.tables.readers.layout import GridRow, find_decimal, find_layout, looks_like_units
from knnstore.tables.table import CHUNK_BYTES, Chunk, NoRowsError, Reading, Table, number_names
from knnstore.values.messages import counted, quoted

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)
_MOST_CHUNK_ROWS = 8192
_CELL_BYTES = 60


def _row_groups(rows: Iterable[GridRow], most_rows: int = _MOST_CHUNK_ROWS) -> Iterator[list[GridRow]]:
    """The rows that are not blank, in lists of bounded size."""
    batch: list[GridRow] = []
    size = 0
    for row in rows:
        if text := "".join(row[1]).strip():
            batch.append(row)
            size += len(text) + _CELL_BYTES * len(row[1])
            if size >= CHUNK_BYTES or len(batch) >= most_rows:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


class GridTable(Table):
    is_text = True
    unit = "line"

    def __init__(
        self,
        label: str,
        rows: Callable[[], Iterator[GridRow]],
        separator: str,
        reading: Reading,
        expected: Sequence[str],
    ) -> None:
        self._rows, self._separator, self._reading = rows, separator, reading
        sample = next(_row_groups(rows(), 1000), None)
        if not sample:
            raise NoRowsError(f"{label} has no rows of data")
        layout = find_layout(label, sample, reading, expected)
        above = min(layout.rows_above_data + (reading.skip_units or 0), len(sample))
        self._last_line_above = sample[above - 1][0] if above else 0
        if layout.header and reading.skip_units is None and looks_like_units(sample[above:]):
            raise InputError(
                f"{label}, line {sample[above][0]} looks like a row of units; "
                "pass --skip-units 1 to leave it out, or --skip-units 0 to keep it"
            )
        self.has_header = layout.header is not None
        self.decimal = reading.decimal or find_decimal(label, sample[above:], separator)

        # Spreadsheets leave empty columns at the edges. They stay out of the numbering on the right only.
        header = layout.header or [""] * layout.width
        used = max(
            max((at + 1 for at, cell in enumerate(cells[: layout.width]) if cell.strip()), default=0)
            for _, cells in sample[layout.titles : layout.titles + 1 if self.has_header else None]
        )
        if any("".join(cells[used : layout.width]).strip() for _, cells in sample[layout.titles :]):
            used = layout.width
        unnamed = [f"column {number}" for number in number_names(used)] if self.has_header else number_names(used)
        super().__init__(label, [name or default for name, default in zip(header, unnamed, strict=False)])
        if layout.titles:
            title = quoted(next(filter(str.strip, sample[0][1])))
            self.notes.append(f"Skipped {counted(layout.titles, 'title row')} above the table, starting {title}.")
        if not self.has_header and reading.header is None:
            self.notes.append("Found no header, so columns go by number.")
        is_sure = not any(map(is_number, header)) and any(is_number(cell) for _, cells in sample for cell in cells)
        if self.has_header and reading.header is None and not is_sure and not set(expected) & set(header):
            self.notes.append(f"Took {quoted(', '.join(header))} for the header (--no-header overrides).")
        if self.decimal == "," and not reading.decimal:
            self.notes.append("Read numbers with a decimal comma.")

    def without_header(self) -> "GridTable":
        """The table with its first row as data, unless the user said what that is."""
        if self._reading.header is not None:
            return self
        table = GridTable(self.label, self._rows, self._separator, replace(self._reading, header=False), ())
        table.unit, table.missing, table.dash = self.unit, self.missing, self.dash
        return table

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        for batch in _row_groups(self._data_rows()):
            lines, rows = zip(*batch, strict=True)
            if set(map(len, rows)) != {len(self.names)}:
                rows = tuple(self._fitted(line, cells) for line, cells in batch)
            yield Chunk(dict(enumerate(zip(*rows, strict=True))), lines)

    def _data_rows(self) -> Iterator[GridRow]:
        footer = self._reading.skip_footer
        held: deque[GridRow] = deque()
        blanks = blanks_above_data = 0
        for row in self._rows():
            if row[0] <= self._last_line_above:
                continue
            if not any(map(str.strip, row[1])):
                blanks += 1
                continue
            blanks_above_data = blanks
            held.append(row)
            if len(held) > (1 if footer is None else footer):
                yield held.popleft()
        if blanks_above_data and (note := f"Skipped {counted(blanks_above_data, 'blank row')}.") not in self.notes:
            self.notes.append(note)
        if footer is None and held:
            line, cells = held[0]
            words = [cell.strip() for cell in cells if cell.strip() and not is_number(cell)]
            if len(words) == 1 and _TOTAL.fullmatch(words[0]):
                raise InputError(
                    f"{self.label}, {self.unit} {line} looks like a row of totals; "
                    "pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it"
                )
            yield line, cells

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        count = len(self.names)
        if len(cells) < count or "".join(cells[count:]).strip():
            raise InputError(
                f"{self.label}, {self.unit} {line} has {counted(len(cells), 'cell')} where the table has {count}; "
                "mend it, or see --separator, --skip and --skip-footer"
            )
        return cells[:count]
