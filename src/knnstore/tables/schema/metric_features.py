"""The features that follow from a table's metric or from its cells: places, bits, sets and sparse vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import CellReader, as_list
from knnstore.tables.point_cells import HEX, is_collection, member_separator, numbers_of, sparse_parts
from knnstore.tables.schema.columns import Feature
from knnstore.tables.table import VECTOR, Table, name_words
from knnstore.tables.vector_cells import telling_cells, vector_widths
from knnstore.values.limits import DEFAULT_SPARSE_DIM
from knnstore.values.messages import listed

# Under these, a number is 0 or 1.
BIT_METRICS = ("hamming", "jaccard")
_PLACE_WORDS = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}
# Fewer could be a word or a code.
_LEAST_HEX_DIGITS = 8


def metric_features(table: Table, chosen: Sequence[int], others: Sequence[int]) -> dict[int, Feature]:
    """By position, among the columns that the user chose or else the others. Empty if the usual rules apply."""
    positions = list(chosen or others)
    if table.metric == "haversine":
        return _place(table, positions, bool(chosen))
    found = whole_point_feature(table, chosen, others)
    if found or table.metric not in BIT_METRICS:
        return found
    flags = [at for at in positions if _is_flag(table, at)]
    if not flags and not chosen:
        forms = "hex digits, or 0 and 1" if table.metric == "hamming" else "lists, or 0 and 1"
        raise InputError(f"{table.label} has no columns of {forms}, for {table.metric}; name some with --features")
    return {at: Feature(table.names[at], "number") for at in flags}


def whole_point_feature(table: Table, chosen: Sequence[int], others: Sequence[int]) -> dict[int, Feature]:
    """The one column, if any, that has bits, a set or a sparse vector in each cell."""
    positions = chosen or others
    found = {at: feature for at in positions if (feature := _whole_point(table, at, len(positions) == 1))}
    if not chosen and (named := table.find(VECTOR)) in found:
        found = {named: found[named]}
    if len(found) > 1 or (found and len(chosen) > 1):
        names = listed([table.names[at] for at in chosen or found])
        raise InputError(f"{table.label}: the points must be in one of the columns {names}; pick it with --features")
    return found


def flag_numbers(table: Table, cells: Any) -> np.ndarray:
    """`CellReader.numbers`, with true and yes as 1, and false and no as 0."""
    values = CellReader.of(table).numbers(cells)
    if np.isinf(values).any():
        words = {"true": 1, "yes": 1, "false": 0, "no": 0}
        values = np.where(np.isinf(values), [words.get(str(cell).strip().lower(), np.inf) for cell in cells], values)
    return values


def spells_point(text: str) -> bool:
    """Whether what was taken for a column's name is a hash or a list."""
    return is_collection(text) or (len(text) >= _LEAST_HEX_DIGITS and bool(HEX.fullmatch(text)))


def _is_flag(table: Table, position: int) -> bool:
    """A few cells that are no numbers do not make it metadata: they are refused later, by their place."""
    values = flag_numbers(table, table.head.columns[position])
    bits = np.isin(values, (0, 1)).sum()
    return bool(bits == np.isfinite(values).sum() and bits > np.isinf(values).sum())


def _whole_point(table: Table, position: int, is_alone: bool) -> Feature | None:
    name, cells = table.names[position], telling_cells(table, position)
    if cells and (parts := sparse_parts(cells[0])):
        size = parts.get("size") if type(parts.get("size")) is int else None
        if table.dim is None and size is None and table.metric != "jaccard":
            table.notes.append(
                f"The indices may go up to {DEFAULT_SPARSE_DIM - 1:,}; --dim gives the number of columns."
            )
        return Feature(name, "vector", table.dim or size or DEFAULT_SPARSE_DIM)
    if table.metric == "hamming" and cells and (dim := _bit_count(table, position, is_alone)):
        return Feature(name, "vector", dim)
    if table.metric == "jaccard" and (is_alone or _are_plainly_sets(cells)):
        return Feature(name, "vector", table.dim or 1, separator=member_separator(table, position))
    return None


def _are_plainly_sets(cells: list[Any]) -> bool:
    return any(is_collection(cell) or (isinstance(cell, str) and "|" in cell) for cell in cells)


def _bit_count(table: Table, position: int, is_alone: bool) -> int | None:
    """How many bits the column's cells hold, if they do."""
    cells, first = table.head.columns[position], telling_cells(table, position)[0]
    if isinstance(first, bytes):
        return table.dim or 8 * len(first)
    if is_collection(first):
        vector = numbers_of(first)
        return None if vector is None else table.dim or len(vector)
    matches = [HEX.fullmatch(cell.strip()) for cell in as_list(cells) if isinstance(cell, str) and cell.strip()]
    digits = [match[2] for match in matches if match]
    if 2 * len(digits) <= len(matches):
        return table.dim if is_alone and isinstance(first, int | np.integer) else vector_widths(table).get(position)
    usual = sorted(map(len, digits))[len(digits) // 2]
    if usual < (2 if is_alone else _LEAST_HEX_DIGITS):
        return None
    if table.dim:
        return table.dim if is_alone or table.dim in (usual, 4 * usual) or str(first)[1:2] in ("x", "X") else None
    if any(match and match[1] for match in matches):  # such numbers are printed without their leading zeros
        return -(-max(map(len, digits)) // 2) * 8
    if not "".join(digits).strip("01"):
        return usual
    if is_alone and "".join(digits).isdecimal():
        raise InputError(
            f"{table.label}: column {table.names[position]!r} has no hex digit above 9; if it is hex, give --dim"
        )
    return None if "".join(digits).isdecimal() else 4 * usual


def _place(table: Table, positions: list[int], are_chosen: bool) -> dict[int, Feature]:
    """The latitude comes first, wherever the file has it."""
    named = [[at for at in positions if words & {*name_words(table.names[at])}] for words in _PLACE_WORDS]
    pairs = [at for at, width in vector_widths(table).items() if at in positions and width == 2]
    if all(len(each) == 1 for each in named) and named[0] != named[1] and (len(positions) == 2 or not are_chosen):
        positions = named[0] + named[1]
    elif len(pairs) == 1 and (len(positions) == 1 or not are_chosen):
        return {pairs[0]: Feature(table.names[pairs[0]], "vector", 2)}
    elif len(positions) != 2 or (table.has_header and not are_chosen):
        raise InputError(f"{table.label}: name the columns of the latitude and the longitude, as --features LAT,LON")
    return {at: Feature(table.names[at], "number") for at in positions}
