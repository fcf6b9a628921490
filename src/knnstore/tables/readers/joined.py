"""A table whose targets or IDs come from a file of their own."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from knnstore.errors import InputError
from knnstore.tables.cells import as_list
from knnstore.tables.table import Chunk, Table


class JoinedTable(Table):
    """`main` with one more column, called `name`, from `side`."""

    def __init__(self, main: Table, side: Table, name: str) -> None:
        if len(side.names) != 1:
            raise InputError(f"{side.label} must have one column, not {len(side.names)}")
        super().__init__(main.label, [*main.names, name])
        self._main, self._side = main, side
        self.notes, self.unit, self.has_header, self.row_count = main.notes, main.unit, main.has_header, main.row_count
        self.is_text, self.decimal, self.dates, self.is_matrix = main.is_text, main.decimal, main.dates, main.is_matrix
        self.metric, self.missing, self.dash, self.keeps_types = main.metric, main.missing, main.dash, main.keeps_types
        if side.decimal == "," and main.decimal != ",":
            self.notes.append(f"Read the numbers in {side.label} with a decimal comma.")
        side.is_text, side.decimal = side.is_text or main.is_text, (side.is_text and side.decimal) or main.decimal
        side.missing, side.dash = main.missing, main.dash
        self.id_column = name if name == "id" else main.id_column
        self.target_column = name if name == "target" else main.target_column

    def origin(self, position: int) -> Table:
        return self._side if position == len(self.names) - 1 else self._main.origin(position)

    def place(self, chunk: Chunk, row: int, position: int | None = None) -> str:
        if position != len(self.names) - 1:
            return self._main.place(chunk, row, position)
        return f"{self._side.label}, for {self.unit} {chunk.places[row]} of {self.label}"

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        last = len(self.names) - 1
        values = chain.from_iterable(as_list(chunk.columns[0]) for chunk in self._side.chunks([0]))
        for chunk in self._main.chunks([at for at in positions if at != last] or [0]):
            cells = list(islice(values, len(chunk)))
            if len(cells) < len(chunk):
                raise self._uneven("fewer")
            yield Chunk({**chunk.columns, last: cells}, chunk.places)
        if list(islice(values, 1)):
            raise self._uneven("more")

    def _uneven(self, comparison: str) -> InputError:
        return InputError(f"{self._side.label} has {comparison} rows than {self.label}; it needs one for each row")
