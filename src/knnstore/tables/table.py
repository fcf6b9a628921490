"""What every reader gives: named columns that can be streamed, more than once, in chunks."""

import difflib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from knnstore.errors import InputError
from knnstore.values.messages import listed

# A numeric array (2-D for a column of vectors), or any sequence of Python values.
Cells = Any
# A row's line or number, its cells by name, and about how many bytes it takes in memory.
Record = tuple[int, dict[str, Any], int]
# What a lone dash among numbers stands for.
Dash = Literal["zero", "missing"]
# Which comes first in a date such as 03/04/2024.
DateOrder = Literal["dmy", "mdy"]

CHUNK_BYTES = 1 << 24
MAX_COLUMNS = 100_000
VECTOR = "vector"
# The other columns that only an export has.
FILLED_COLUMN, MANIFEST_KEY = "filled", "knnstore"

_COLUMN_NUMBERS = re.compile(r"(-?[0-9]{1,9})(?:-([0-9]{1,9}))?")


class NoRowsError(InputError):
    """A source holds nothing, which only a list of IDs may."""


@dataclass(frozen=True)
class Reading:
    """How to read a file. Whatever is left out is worked out from the file."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    skip_units: int | None = None
    skip_footer: int | None = None
    sheet: str | None = None
    dataset: str | None = None
    missing: Sequence[str] = ()
    dash: Dash | None = None
    dates: DateOrder | None = None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows: the cells of each column by position, and each row's line or row number."""

    columns: dict[int, Cells]
    places: Sequence[int]

    def __len__(self) -> int:
        return len(self.places)


class Table(ABC):
    """A source of rows. Columns without a name are called by their number, from 1."""

    unit = "row"
    has_header = True
    # Whether numbers arrive as text, so that the type of a column has to be told from its spelling.
    is_text = False
    decimal: str | None = "."
    missing: Sequence[str] = ()
    dash: Dash | None = None
    dates: DateOrder | None = None
    # Whether dates, decimals and long integers are stored as such. The store's schema decides.
    keeps_types = True
    row_count: int | None = None
    # What the format itself says, if anything.
    id_column: str | None = None
    target_column: str | None = None
    metric: str | None = None
    # That of the store that the table is for, if it is known. So is `metric`, then.
    dim: int | None = None
    # Whether its column of vectors was one array, and not a list in each cell.
    is_matrix = False

    def __init__(self, label: str, names: Sequence[str]) -> None:
        self.label = label
        self.names = list(names)
        self.notes: list[str] = []
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{label} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
        self._positions = {name: position for position, name in enumerate(names)}
        if len(self._positions) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise InputError(f"{label} has two columns named {repeated!r}; rename one")

    @abstractmethod
    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        """Every row from the start, with at least the columns at `positions`. No chunk is empty."""

    @cached_property
    def head(self) -> Chunk:
        """The first chunk, with every column."""
        for chunk in self.chunks(range(len(self.names))):
            return chunk
        raise NoRowsError(f"{self.label} has no rows of data")

    @cached_property
    def _loose_positions(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            found.setdefault(name_key(name), []).append(position)
        return found

    def find(self, name: str) -> int | None:
        """The position of a column, overlooking case, spaces and punctuation if that leaves no doubt."""
        if name in self._positions:
            return self._positions[name]
        matches = self._loose_positions.get(name_key(name), [])
        return matches[0] if len(matches) == 1 else None

    def select(self, wanted: Sequence[str | int]) -> list[int]:
        """The positions of columns given by name, by number from 1 (-1 is the last), or as a range such as 3-7."""
        return list(dict.fromkeys(position for item in wanted for position in self._select(str(item))))

    def _select(self, item: str) -> Sequence[int]:
        if item in self._positions:
            return [self._positions[item]]
        count = len(self.names)
        # Loose matching overlooks punctuation, so it would take "3,4" for the column "34", and "-1" for "1".
        if numbers := _COLUMN_NUMBERS.fullmatch(item):
            first = int(numbers[1]) + (count + 1 if item.startswith("-") else 0)
            last = int(numbers[2] or first)
            if 1 <= first <= last <= count:
                return range(first - 1, last)
        elif (position := self.find(item)) is not None and item.count(",") <= self.names[position].count(","):
            return [position]
        elif "," in item:
            return [position for part in item.split(",") for position in self._select(part.strip())]
        if not self.has_header:
            hint = f"it has no header, so columns go by number, 1 to {len(self.names)} (if it has one, pass --header)"
        elif close := difflib.get_close_matches(item, self.names, 1):
            hint = f"did you mean {close[0]!r}?"
        else:
            hint = f"its columns are {listed(self.names)}"
        raise InputError(f"{self.label} has no column {item!r}; {hint}")

    def origin(self, position: int) -> "Table":
        """The table that a column comes from, whose `is_text` and `decimal` say how to read its cells."""
        return self

    def place(self, chunk: Chunk, row: int, position: int | None = None) -> str:
        """Where a row or a cell is, for a message."""
        column = "" if position is None else f", column {self.names[position]!r}"
        return f"{self.label}, {self.unit} {chunk.places[row]}{column}"


def record_chunks(records: Iterable[Record], names: Sequence[str], positions: Sequence[int]) -> Iterator[Chunk]:
    """The chunks of a table whose rows are dicts."""
    records = iter(records)
    while True:
        batch, room = {}, CHUNK_BYTES
        for place, fields, size in records:
            batch[place] = fields
            if (room := room - size) < 0:
                break
        if not batch:
            return
        yield Chunk({at: [fields.get(names[at]) for fields in batch.values()] for at in positions}, [*batch])


def has_exported_columns(table: Table) -> bool:
    return set(table.names) - {"target", FILLED_COLUMN, MANIFEST_KEY} == {"id", VECTOR, "metadata"}


def name_key(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def name_words(name: str) -> list[str]:
    """The words of a name such as SalePrice or sale_price, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def number_names(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]
