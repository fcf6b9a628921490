"""One metadata field across all rows, laid out so that a filter is a few array operations.

A segment is the stored form of one field over one batch of rows: the msgpack list
[first_row, offsets, values, deferred]. `offsets` counts rows from `first_row`, and is nil if they are
consecutive. `deferred` lists the positions in `values` that hold nil in place of a bulky value, which
is read from the row's metadata when a filter first names the field.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, compress
from operator import itemgetter
from typing import Any, NamedTuple

import msgpack
import numpy as np

from knnstore.values.limits import EXACT_IN_FLOAT

Comparison = Callable[[Any, Any], Any]

_BULKY_LENGTH = 128
_NUMBER_TYPES = frozenset({int, float})
_FIXED_SIZE_TYPES = _NUMBER_TYPES | {bool, type(None)}
_CONTAINER_TYPES = frozenset({list, dict})
# Stands for a dict, a nested list or an empty list: the field exists, but equals nothing.
_OPAQUE = object()


def encode_segment(first_row: int, dicts: Sequence[dict]) -> dict[str, bytes]:
    """The segment of each field that occurs in `dicts`, the metadata of the rows from `first_row` on."""
    segments = {}
    for field, (offsets, values) in _by_field(dicts).items():
        deferred = _bulky_positions(values)
        for position in deferred:
            values[position] = None
        segments[field] = msgpack.packb([first_row, offsets, values, deferred])
    return segments


def _by_field(dicts: Sequence[dict]) -> dict[str, tuple[list[int] | None, list]]:
    fields = dict.fromkeys(chain.from_iterable(dicts))
    if sum(map(len, dicts)) == len(fields) * len(dicts):
        return {field: (None, list(map(itemgetter(field), dicts))) for field in fields}
    gathered: dict[str, Any] = defaultdict(lambda: ([], []))
    for offset, row in enumerate(dicts):
        for field, value in row.items():
            offsets, values = gathered[field]
            offsets.append(offset)
            values.append(value)
    return gathered


def _bulky_positions(values: list) -> list[int]:
    types = set(map(type, values))
    if types <= _FIXED_SIZE_TYPES or (types == {str} and max(map(len, values)) <= _BULKY_LENGTH):
        return []
    pack = msgpack.Packer().pack
    return [
        position
        for position, value in enumerate(values)
        if type(value) not in _FIXED_SIZE_TYPES and (len(value) > _BULKY_LENGTH or len(pack(value)) > _BULKY_LENGTH)
    ]


class Column:
    """The values of one field. Rows are appended in order, and any earlier row count can still be queried.

    Each scalar, and each element of a list, is one entry. A number is kept as its nearest float and an
    integer remainder, which is exact for 64-bit integers. Anything else is a symbol, kept as a code.
    Every query returns a new mask over the first `rows` rows.
    """

    def __init__(self, field: str) -> None:
        self.field = field
        self._lock = threading.Lock()
        # Turned into arrays by the next query, so that many small segments cost one conversion.
        self._pending_rows: list[int] = []
        self._pending_values: list = []
        self._numbers = _Entries(np.float64, np.int16)
        self._symbols = _Entries(np.int32)
        self._codes: dict[Any, int] = {}

    def extend(self, segment: bytes | memoryview, fetch: Callable[[np.ndarray], Iterable[dict]]) -> None:
        """Append a segment. `fetch(rows)` gives the metadata of the rows whose values were left out of it."""
        first_row, offsets, values, deferred = msgpack.unpackb(segment)
        rows = range(first_row, first_row + len(values)) if offsets is None else [first_row + at for at in offsets]
        if deferred:
            fetched = fetch(np.array([rows[position] for position in deferred], dtype=np.int64))
            for position, fields in zip(deferred, fetched, strict=True):
                values[position] = fields[self.field]
        self._append(rows, values)

    def extend_from(self, first_row: int, dicts: Sequence[dict]) -> None:
        """Append the rows from `first_row` on, given their metadata."""
        field = self.field
        rows = [row for row, fields in enumerate(dicts, first_row) if field in fields]
        self._append(rows, [dicts[row - first_row][field] for row in rows])

    def present(self, rows: int) -> np.ndarray:
        numbers, symbols = self._entries(rows)
        return numbers.mask(np.ones(len(numbers.owners), bool)) | symbols.mask(np.ones(len(symbols.owners), bool))

    def equal_to_symbols(self, wanted: Collection, rows: int) -> np.ndarray:
        symbols = self._entries(rows)[1]
        (codes,) = symbols.parts
        return symbols.mask(_is_in(codes, [self._codes[symbol] for symbol in wanted if symbol in self._codes]))

    def equal_to_numbers(self, wanted: Collection[float], rows: int) -> np.ndarray:
        numbers = self._entries(rows)[0]
        nearest, remainders = numbers.parts
        pairs = [_split(number) for number in wanted]
        passed = _is_in(nearest, [rounded for rounded, _ in pairs])
        if any(abs(rounded) >= EXACT_IN_FLOAT for rounded, _ in pairs):
            # As complex numbers, both parts are matched in one pass.
            passed[passed] = np.isin(nearest[passed] + 1j * remainders[passed], [complex(*pair) for pair in pairs])
        return numbers.mask(passed)

    def compared_to_number(self, compare: Comparison, bound: float, rows: int) -> np.ndarray:
        numbers = self._entries(rows)[0]
        nearest, remainders = numbers.parts
        rounded, remainder = _split(bound)
        passed = compare(nearest, rounded)
        if abs(rounded) >= EXACT_IN_FLOAT:
            passed = np.where(nearest == rounded, compare(remainders, remainder), passed)
        return numbers.mask(passed)

    def compared_to_text(self, compare: Comparison, bound: str, rows: int) -> np.ndarray:
        symbols = self._entries(rows)[1]
        (codes,) = symbols.parts
        with self._lock:
            passed = np.array([type(symbol) is str and compare(symbol, bound) for symbol in self._codes], dtype=bool)
        return symbols.mask(passed.take(codes))

    def _entries(self, rows: int) -> tuple["_View", "_View"]:
        self._settle()
        return self._numbers.below(rows), self._symbols.below(rows)

    def _append(self, rows: Iterable[int], values: list) -> None:
        with self._lock:
            self._pending_rows.extend(rows)
            self._pending_values.extend(values)

    def _settle(self) -> None:
        with self._lock:
            rows, values = self._pending_rows, self._pending_values
            if not rows:
                return
            types = set(map(type, values))
            if types & _CONTAINER_TYPES:
                rows, values = _flattened(rows, values)
                types = set(map(type, values))
            if types <= _NUMBER_TYPES:
                self._add_numbers(rows, values)
            elif not types & _NUMBER_TYPES:
                self._add_symbols(rows, values)
            else:
                is_number = [type(value) in _NUMBER_TYPES for value in values]
                is_symbol = [not flag for flag in is_number]
                self._add_numbers(list(compress(rows, is_number)), list(compress(values, is_number)))
                self._add_symbols(list(compress(rows, is_symbol)), list(compress(values, is_symbol)))
            self._pending_rows, self._pending_values = [], []

    def _add_numbers(self, rows: list[int], numbers: list) -> None:
        nearest = np.array(numbers, dtype=np.float64)
        remainders = np.zeros(len(numbers), dtype=np.int16)
        large = np.flatnonzero(np.abs(nearest) >= EXACT_IN_FLOAT)
        remainders[large] = [_split(numbers[position])[1] for position in large.tolist()]
        self._numbers.append(rows, nearest, remainders)

    def _add_symbols(self, rows: list[int], symbols: list) -> None:
        codes = self._codes
        self._symbols.append(rows, [codes.setdefault(symbol, len(codes)) for symbol in symbols])


class _View(NamedTuple):
    """The entries of the first `rows` rows. `owners` holds each entry's row, ascending."""

    rows: int
    is_one_per_row: bool
    owners: np.ndarray
    parts: list[np.ndarray]

    def mask(self, passed: np.ndarray) -> np.ndarray:
        """Which rows have an entry that passed."""
        if self.is_one_per_row:
            return passed
        mask = np.zeros(self.rows, dtype=bool)
        mask.put(self.owners.compress(passed), True)
        return mask


class _Entries:
    """Parallel arrays that grow by doubling. The first holds each entry's row."""

    def __init__(self, *dtypes: type) -> None:
        # Replaced as a whole, so that a reader never sees a count without its entries.
        self._state: tuple[int, bool, list[np.ndarray]] = 0, True, [np.empty(0, dtype) for dtype in (np.int32, *dtypes)]

    def append(self, *parts: list | np.ndarray) -> None:
        count, is_one_per_row, arrays = self._state
        end = count + len(parts[0])
        if end > len(arrays[0]):
            arrays = [np.concatenate([array[:count], np.empty(2 * end - count, array.dtype)]) for array in arrays]
        for array, part in zip(arrays, parts, strict=True):
            array[count:end] = part
        self._state = end, is_one_per_row and bool((arrays[0][count:end] == np.arange(count, end)).all()), arrays

    def below(self, rows: int) -> _View:
        count, is_one_per_row, (owners, *parts) = self._state
        end = min(count, rows) if is_one_per_row else int(owners[:count].searchsorted(np.int32(rows)))
        return _View(rows, is_one_per_row and end == rows, owners[:end], [part[:end] for part in parts])


def _flattened(rows: list[int], values: list) -> tuple[list[int], list]:
    flat_rows, flat_values = [], []
    for row, value in zip(rows, values, strict=True):
        for element in value if type(value) is list and value else (value,):
            flat_rows.append(row)
            flat_values.append(_OPAQUE if type(element) in _CONTAINER_TYPES else element)
    return flat_rows, flat_values


def _split(number: float) -> tuple[float, int]:
    """The nearest float and what is left over. Such pairs are ordered as the numbers are."""
    if type(number) is float:
        return number, 0
    nearest = float(max(-sys.float_info.max, min(number, sys.float_info.max)))
    # Stored integers leave at most 1,024. Only floats are stored beyond them, so there the sign is enough.
    return nearest, max(-2048, min(int(number) - int(nearest), 2048))


def _is_in(values: np.ndarray, wanted: list) -> np.ndarray:
    return values == wanted[0] if len(wanted) == 1 else np.isin(values, wanted)
