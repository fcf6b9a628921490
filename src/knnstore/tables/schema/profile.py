"""One pass over a table that learns, in bounded memory, what each column holds."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from knnstore.tables.cells import (
    BOOLEANS,
    WEAK_MISSING_WORDS,
    ZERO_PADDED,
    CellReader,
    as_list,
    is_dash,
    is_number,
    is_numeric_array,
    spelling,
    twin_texts,
)
from knnstore.tables.dates import DateColumn
from knnstore.tables.table import Cells, Chunk, Table, name_words
from knnstore.values.limits import EXACT_IN_FLOAT
from knnstore.values.moments import Moments

MAX_CATEGORIES = 1000
_SAMPLED_NUMBERS = 2000


class Profile:
    def __init__(self, reader: CellReader, is_categorical: bool) -> None:
        self._reader, self._is_categorical = reader, is_categorical
        self.rows = self.texts = 0
        self.numbers = Moments()
        self.dtype = np.dtype(np.uint8)
        self.is_whole = True
        self.lowest, self.highest = np.inf, -np.inf
        self.first_numbers = np.empty(0)
        # The place and the value of the first cell that is neither a number nor missing.
        self.first_text: tuple[str, Any] | None = None
        self.is_zero_padded = False
        self.has_structures = False
        # Whether it has integers that a float would round, which no measurement has.
        self.has_long_integers = False
        self.first_categories: set[str] = set()
        # None once there are too many.
        self._spellings: Counter[Any] | None = Counter()
        self.dates = DateColumn()

    def include(self, table: Table, chunk: Chunk, position: int) -> None:
        cells = chunk.columns[position]
        self.rows += len(cells)
        if isinstance(cells, np.ndarray) and cells.ndim == 2:
            self.has_structures = True
            return
        values = self._reader.numbers(cells)
        self.dtype = np.promote_types(self.dtype, values.dtype)
        texts = np.isinf(values)
        self.texts += int(texts.sum())
        if self.texts and self._reader.dash == "zero":
            # Among words, a dash is one more word.
            values = np.where([is_dash(cell) for cell in cells], np.nan, values)
        if self.first_text is None and self.texts:
            row = int(texts.argmax())
            self.first_text = table.place(chunk, row, position), cells[row]
        self._include_numbers(values[np.isfinite(values)])
        if self.is_whole and self.highest > EXACT_IN_FLOAT and (rows := np.flatnonzero(values > EXACT_IN_FLOAT)).size:
            self.has_long_integers |= str(cells[rows[0]]).strip().isdecimal()
        self._include_dates(table, cells, table.names[position])
        if self._spellings is not None and (self._is_categorical or not is_numeric_array(cells)):
            self._include_spellings(cells)

    def _include_dates(self, table: Table, cells: Cells, name: str) -> None:
        # Only its name tells 20240131 from a measurement.
        if self.texts or (self.is_whole and self.lowest > 1e7 and {"date", "day"} & set(name_words(name))):
            self.dates.include(cells, self._reader, table.dates)

    def _include_numbers(self, values: np.ndarray) -> None:
        self.numbers.include(values)
        if len(values):
            self.lowest, self.highest = min(self.lowest, float(values.min())), max(self.highest, float(values.max()))
        if self.is_whole and len(values):
            self.is_whole = bool((values == np.floor(values)).all())
            if room := _SAMPLED_NUMBERS - len(self.first_numbers):
                self.first_numbers = np.concatenate([self.first_numbers, values[:room]])

    def _include_spellings(self, cells: Cells) -> None:
        assert self._spellings is not None
        try:
            new = Counter(as_list(cells))
        except TypeError:
            self.has_structures, self._spellings = True, None
            return
        self.is_zero_padded |= any(isinstance(cell, str) and ZERO_PADDED.fullmatch(cell.strip()) for cell in new)
        if self.texts and not self.first_categories:
            self.first_categories = set(self._reader.categories(cells[:200]))
        self._spellings.update(new)
        is_measurement = not (self.texts or self.is_whole or self._is_categorical)
        if is_measurement or len(self._spellings) > 2 * MAX_CATEGORIES:
            self._spellings = None

    @property
    def filled(self) -> int:
        return self.texts + self.numbers.count

    @property
    def categories(self) -> list[str] | None:
        """The distinct values, or None if there are too many."""
        if self._spellings is None:
            return None
        apart = self.apart
        found = {self._reader.category(cell, apart) for cell in self._spellings}
        if self.filled < self.rows and "" not in apart:
            found.add("")
        return sorted(found) if len(found) <= MAX_CATEGORIES else None

    def _spellings_by_category(self) -> dict[str, Counter[str]]:
        groups: dict[str, Counter[str]] = {}
        for cell, count in (self._spellings or {}).items():
            if isinstance(cell, str):
                groups.setdefault(self._reader.category(cell), Counter())[spelling(cell)] += count
        return groups

    @property
    def apart(self) -> list[str]:
        """The categories in which the spelling is what tells values apart, as in MM, Mm and mm, or None and empty."""
        groups = self._spellings_by_category()
        has_word = any(not self._reader.is_missing(text, as_label=True) for text in groups.pop("", ()))
        twins = {name: group for name, group in groups.items() if len(group) > 1 and not is_number(name)}
        # Words mean the same in any case. Codes need not, unless the other case is rare enough to be a slip.
        are_codes = all(map(_is_code, twins)) and any(
            10 * group.most_common(2)[1][1] >= group.total() for group in twins.values()
        )
        is_meant = are_codes or (len(groups) == 1 and not groups.keys() & BOOLEANS)
        return [""] * has_word + (sorted(twins) if is_meant else [])

    def merged_spellings(self) -> list[str]:
        """Different texts that count as one category, if there are any."""
        apart = self.apart
        texts = (spelling(cell) for cell in self._spellings or () if isinstance(cell, str))
        return twin_texts(texts, lambda text: self._reader.category(text, apart))

    @property
    def is_boolean(self) -> bool:
        return bool(self.texts) and set(self.categories or ["many"]) <= {"", *BOOLEANS, *WEAK_MISSING_WORDS}


def _is_code(name: str) -> bool:
    """One or two letters, or letters in pairs as in a genotype."""
    letters = "".join(filter(str.isalpha, name))
    return letters != "no" and (len(letters) <= 2 or letters[::2] == letters[1::2])


def profile_columns(
    table: Table, positions: Sequence[int], categorical: Collection[int], on_rows: Callable[[int], None]
) -> dict[int, Profile]:
    reader = cache(CellReader.of)
    profiles = {position: Profile(reader(table.origin(position)), position in categorical) for position in positions}
    for chunk in table.chunks(positions) if positions else ():
        for position, profile in profiles.items():
            profile.include(table, chunk, position)
        on_rows(len(chunk))
    return profiles
