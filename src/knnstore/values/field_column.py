"""One field across all rows, laid out so that a filter is a few array operations."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from knnstore.values.field_paths import LIST_TYPES, reached
from knnstore.values.limits import EXACT_IN_FLOAT
from knnstore.values.scales import LONG_NUMBER, NUMBER, OPAQUE, SYMBOL, SYMBOL_TYPES, scaled, split
from knnstore.values.symbols import Symbols
from knnstore.values.times import MOMENTS

Comparison = Callable[[Any, Any], Any]

_WHOLE_TYPES = np.iinfo(np.uint8), np.iinfo(np.int16), np.iinfo(np.int32)
_BEYOND_WHOLE_TYPES = 2**32
_MOST_COMPARED = {1: 5, 2: 12, 4: 12, 8: 12}  # by item size: more values than this are quicker looked up than compared


class Column:
    """The values of one field. Rows are appended in order, and any earlier row count can still be queried.

    Each scalar, and each element of a list, is one entry on its scale. A symbol or a long number is kept as a code.
    Any other key is kept as its nearest float and a remainder, which is exact for 64-bit integers and for times.
    Codes and whole numbers take the fewest bytes that hold them all, since a filter's time goes into reading them.
    Every query returns a new mask over the first `rows` rows.
    """

    def __init__(self, field: Any) -> None:
        self.field = field
        self._lock = threading.RLock()
        # Turned into arrays by the next query, so that many small segments cost one conversion.
        self._pending_rows: list[int] = []
        self._pending_values: list = []
        self._entries: dict[str, _Entries] = {}
        self._symbols = {SYMBOL: Symbols(), LONG_NUMBER: Symbols()}

    def extend(self, rows: Iterable[int], values: list) -> None:
        with self._lock:
            self._pending_rows.extend(rows)
            self._pending_values.extend(values)

    def extend_from(self, rows: Iterable[int], dicts: Sequence[dict]) -> None:
        """Append rows, given their metadata."""
        field = self.field
        if type(field) is str and "." in field:
            found = [(row, value) for row, fields in zip(rows, dicts, strict=True) for value in reached(fields, field)]
        else:
            found = [(row, fields[field]) for row, fields in zip(rows, dicts, strict=True) if field in fields]
        self.extend([row for row, _ in found], [value for _, value in found])

    def extend_numbers(self, rows: np.ndarray, numbers: np.ndarray) -> None:
        nearest, remainders = numbers.astype(np.float64), np.zeros(len(numbers))
        if numbers.dtype.kind != "f":
            remainders = ((numbers >> 32) * 2.0**32 - nearest) + (numbers & 0xFFFFFFFF)
        with self._lock:
            self._settle()
            self._on(NUMBER).append(rows, nearest, remainders)

    def extend_symbols(self, rows: np.ndarray, distinct: list, positions: np.ndarray) -> None:
        """Append rows whose values are `distinct[positions]`."""
        with self._lock:
            self._on(SYMBOL).append(rows, np.array(self._symbols[SYMBOL].coded(distinct)).take(positions))

    def present(self, scales: Collection[str], rows: int) -> np.ndarray:
        """Which rows have a value on one of the scales, or on any if none is given."""
        mask = np.zeros(rows, bool)
        with self._lock:
            self._settle()
            scales = scales or list(self._entries)
        for scale in scales:
            if entries := self._view(scale, rows):
                mask[entries.owners] = True
        return mask

    def equal(self, scale: str, wanted: Collection, rows: int) -> np.ndarray | None:
        """Like the next two, None if no row has a value on the scale."""
        if not (entries := self._view(scale, rows)):
            return None
        if scale in self._symbols:
            codes = self._symbols[scale].codes
            return entries.mask(_is_in(entries.parts[0], [codes[key] for key in wanted if key in codes]))
        nearest, remainders = entries.parts
        if nearest.dtype.kind != "f":
            whole = [int(key) for key in wanted if -_BEYOND_WHOLE_TYPES < key < _BEYOND_WHOLE_TYPES and not key % 1]
            return entries.mask(_is_in(nearest, whole))
        pairs = [split(key) for key in wanted]
        passed = _is_in(nearest, [rounded for rounded, _ in pairs])
        if any(abs(rounded) >= EXACT_IN_FLOAT for rounded, _ in pairs):
            # As complex numbers, both parts are matched in one pass.
            passed[passed] = np.isin(nearest[passed] + 1j * remainders[passed], [complex(*pair) for pair in pairs])
        return entries.mask(passed)

    def compared(self, scale: str, compare: Comparison, bound: Any, rows: int) -> np.ndarray | None:
        if scale == SYMBOL:
            failing = 1 if compare(0, 1) else -1
            return self._by_symbol(scale, rows, Symbols.in_range, lambda text: 0 if compare(text, bound) else failing)
        if scale == LONG_NUMBER:
            return self.passing(scale, lambda key: compare(key, bound), rows)
        if not (entries := self._view(scale, rows)):
            return None
        nearest, remainders = entries.parts
        if nearest.dtype.kind != "f":
            bound = max(-_BEYOND_WHOLE_TYPES, min(bound, _BEYOND_WHOLE_TYPES))
            above, below = math.ceil(bound), math.floor(bound)
            # Of the two, this is the one that compares with the bound as it does with itself.
            return entries.mask(compare(nearest, above if compare(above, bound) == compare(0, 0) else below))
        rounded, remainder = split(bound)
        passed = compare(nearest, rounded)
        if remainder or abs(rounded) >= EXACT_IN_FLOAT:
            passed = np.where(nearest == rounded, compare(remainders, np.float64(remainder)), passed)
        return entries.mask(passed)

    def passing(self, scale: str, test: Callable[[Any], bool], rows: int) -> np.ndarray | None:
        """Tests each distinct symbol, or long number, once."""
        return self._by_symbol(scale, rows, Symbols.passing, test)

    def beginning(self, prefix: str, rows: int) -> np.ndarray | None:
        def side(text: str) -> int:
            return 0 if text.startswith(prefix) else -1 if text < prefix else 1

        return self._by_symbol(SYMBOL, rows, Symbols.in_range, side)

    def containing(self, part: str, rows: int) -> np.ndarray | None:
        return self._by_symbol(SYMBOL, rows, Symbols.containing, part)

    def keys(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, list, np.ndarray]]:
        """For each scale: the rows of its entries in a range, their distinct keys, and each entry's place among those.

        Keys are equal where values are, across scales and columns. What equals nothing has None.
        """
        with self._lock:
            self._settle()
            views = {scale: entries.below(stop) for scale, entries in self._entries.items()}
        for scale, (_, _, owners, parts) in views.items():
            first = int(owners.searchsorted(np.int32(start)))
            if first == len(owners):
                continue
            values = parts[0][first:]
            if len(parts) > 1 and parts[1][first:].any():
                values = values.astype(complex)
                values.imag = parts[1][first:]
            distinct, places = np.unique(values, return_inverse=True)
            keys = distinct.tolist() if len(parts) > 1 else map(self._symbols[scale].key, distinct.tolist())
            kind = MOMENTS if scale in MOMENTS else scale
            yield owners[first:], [None if key is OPAQUE or key != key else (kind, key) for key in keys], places

    def _by_symbol(self, scale: str, rows: int, find: Callable[[Symbols, Any], Any], test: Any) -> np.ndarray | None:
        if not (entries := self._view(scale, rows)):
            return None
        with self._lock:
            passed = find(self._symbols[scale], test)
        return entries.mask(_looked_up(passed, entries.parts[0]))

    def _view(self, scale: str, rows: int) -> "_View | None":
        if self._pending_rows:  # which are dropped only once they are entries
            with self._lock:
                self._settle()
        return self._entries[scale].below(rows) if scale in self._entries else None

    def _settle(self) -> None:
        rows, values = self._pending_rows, self._pending_values
        if not rows:
            return
        types = set(map(type, values))
        if types & LIST_TYPES:
            rows, values = _flattened(rows, values)
            types = set(map(type, values))
        if types <= SYMBOL_TYPES:
            self._add(SYMBOL, rows, values)
        elif types == {float} or (types <= {int, float} and all(abs(value) < 2**63 for value in values)):
            self._add(NUMBER, rows, values)
        else:
            by_scale: dict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
            for row, (scale, key) in zip(rows, map(scaled, values), strict=True):
                by_scale[scale][0].append(row)
                by_scale[scale][1].append(key)
            for scale, (owners, keys) in by_scale.items():
                self._add(scale, owners, keys)
        self._pending_rows, self._pending_values = [], []

    def _add(self, scale: str, rows: list[int], keys: list) -> None:
        if scale in self._symbols:
            self._on(scale).append(rows, self._symbols[scale].coded(keys))
            return
        nearest, remainders = np.array(keys, np.float64), np.zeros(len(keys))
        large = np.flatnonzero(np.abs(nearest) >= EXACT_IN_FLOAT)
        remainders[large] = [split(keys[position])[1] for position in large.tolist()]
        self._on(scale).append(rows, nearest, remainders)

    def _on(self, scale: str) -> "_Entries":
        if scale not in self._entries:
            # A 64-bit integer leaves at most 1,024, and a time far more.
            remainder_type = np.int16 if scale == NUMBER else np.float64
            self._entries[scale] = _Entries() if scale in self._symbols else _Entries(remainder_type)
        return self._entries[scale]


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
    """Parallel arrays that grow by doubling: each entry's row, its value, and parts of the given types."""

    def __init__(self, *dtypes: type) -> None:
        arrays: list[np.ndarray] = [np.empty(0, dtype) for dtype in (np.int32, np.uint8, *dtypes)]
        # Replaced as a whole, so that a reader never sees a count without its entries.
        self._state = 0, True, arrays

    def append(self, *parts: list | np.ndarray) -> None:
        count, is_one_per_row, arrays = self._state
        end, (owners, values, *others) = count + len(parts[0]), arrays
        if (wider := np.promote_types(values.dtype, _narrowest(np.asarray(parts[1])))) != values.dtype:
            arrays = [owners, values.astype(wider), *others]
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
        for element in value if type(value) in LIST_TYPES and value else (value,):
            flat_rows.append(row)
            flat_values.append(element)
    return flat_rows, flat_values


def _narrowest(values: np.ndarray) -> Any:
    least, greatest = values.min(initial=0), values.max(initial=0)
    fitting = (ends.dtype for ends in _WHOLE_TYPES if ends.min <= least and greatest <= ends.max)
    return next(fitting, np.float64) if (values == np.floor(values)).all() else np.float64


def _is_in(values: np.ndarray, wanted: list) -> np.ndarray:
    if 0 < len(wanted) <= _MOST_COMPARED[values.itemsize]:
        passed = values == wanted[0]
        for other in wanted[1:]:
            passed |= values == other
        return passed
    if values.itemsize > 2:
        return np.isin(values, wanted)
    size = 256**values.itemsize
    table, least = np.zeros(size, bool), 0 if values.dtype.kind == "u" else -size // 2
    table.put([key for key in wanted if least <= key < least + size], True)  # negative ones count from the end
    return _looked_up(table, values)


def _looked_up(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`take` would first widen each code to eight bytes."""
    if codes.itemsize > 1:
        return table.take(codes)
    return np.frombuffer(bytearray(codes.data).translate(table[:256].tobytes().ljust(256)), bool)
