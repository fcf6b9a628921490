"""A whole point in one cell, if it is no dense vector: bits, a set, or a sparse vector."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import PLAIN_INTEGER, as_list, is_numeric_array
from knnstore.tables.table import Chunk, Table
from knnstore.tables.vector_cells import telling_cells, vector_block, vector_of
from knnstore.values.limits import MAX_SPARSE_DIM
from knnstore.values.messages import quoted
from knnstore.values.ragged import Ragged, bounds_of
from knnstore.values.sparse_matrices import as_csr, is_sparse

HEX = re.compile(r"(0x)?([0-9a-f]+)", re.IGNORECASE)
_MEMBER_SEPARATORS = "|;, "
_FLAGS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}
_UNREADABLE = ValueError, TypeError, KeyError, SyntaxError, RecursionError
# As Python, NumPy and JSON write a collection. NumPy leaves out the commas.
_COLLECTION = re.compile(r"(?:frozenset\()?([\[{].*[\]}])\)?|(\(.*\))|set\(\)", re.DOTALL)
_OBJECT = re.compile(r"""\s*\{\s*["'][^"']*["']\s*:""")
_MEMBER = re.compile(r"""\s*(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s'"()][^,'"()]*)\)?\s*,?""")


def point_block(table: Table, chunk: Chunk, position: int, width: int, separator: str | None = None) -> Any:
    """A column of points as `Store.add` takes them, under the table's metric."""
    cells = chunk.columns[position]
    if not is_numeric_array(cells) and sparse_parts(cells[0]):
        return _sparse_block(table, chunk, position, MAX_SPARSE_DIM if table.metric == "jaccard" else width)
    if table.metric == "jaccard":
        return cells if table.is_matrix else _set_block(table, chunk, position, separator)
    if table.metric == "hamming":
        return cells if is_numeric_array(cells) and cells.ndim == 2 else _bit_block(table, chunk, position, width)
    return vector_block(table, chunk, position, width)


def stacked(blocks: list[Any]) -> Any:
    """One or more blocks as one."""
    if is_sparse(blocks):
        from scipy.sparse import vstack

        return vstack(blocks, "csr")
    return np.concatenate(blocks)


def plain_points(vectors: Any) -> list[Any]:
    """Points as a store gives them, in JSON's types and as `point_block` reads them."""
    if is_sparse(vectors):
        ends = vectors.indptr.tolist()
        indices, values = vectors.indices.tolist(), vectors.data.tolist()
        return [{"indices": indices[part], "values": values[part]} for part in map(slice, ends, ends[1:])]
    if vectors.dtype == object:
        return [sorted(members, key=lambda member: (isinstance(member, str), member)) for members in vectors]
    return vectors.tolist()


def sparse_parts(cell: Any) -> dict[str, Any] | None:
    """The object {"indices": [...], "values": [...]}, perhaps with a "size", if the cell is one or spells one."""
    if isinstance(cell, str) and "indices" in cell and cell.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell.replace("'", '"'))
    return cell if isinstance(cell, dict) and {"indices", "values"} <= cell.keys() else None


def is_collection(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_COLLECTION.fullmatch(cell.strip())) and not _OBJECT.match(cell)
    return isinstance(cell, list | tuple | set | frozenset | np.ndarray)


def numbers_of(cell: Any) -> np.ndarray | None:
    """`vector_of`, with true and false as 1 and 0."""
    if isinstance(cell, str):
        return vector_of(cell.lower().replace("true", "1").replace("false", "0"))
    is_flags = isinstance(cell, list | np.ndarray) and len(cell) and all(isinstance(x, bool | np.bool_) for x in cell)
    return vector_of(np.array(cell, np.uint8) if is_flags else cell)


def member_separator(table: Table, position: int) -> str | None:
    """What stands between the members in a column of plain text."""
    texts = [cell for cell in as_list(table.head.columns[position]) if isinstance(cell, str)]
    cells = telling_cells(table, position)
    # A list that was cut short must not make its commas the separator of the whole column.
    if not texts or (2 * sum(map(is_collection, cells)) >= len(cells) and not any(map(_has_bars, texts))):
        return None
    return next((mark for mark in _MEMBER_SEPARATORS if any(mark in text.strip() for text in texts)), "|")


def _has_bars(text: str) -> bool:
    return "|" in text and not is_collection(text)


def _sparse_block(table: Table, chunk: Chunk, position: int, width: int) -> Any:
    columns, values = [], []
    for row, cell in enumerate(chunk.columns[position]):
        parts = sparse_parts(cell) or {}
        try:
            keys, numbers = np.asarray(parts.get("indices")), np.asarray(parts.get("values"))
            is_whole = keys.ndim == 1 and keys.shape == numbers.shape and numbers.dtype.kind in "biuf"
        except ValueError:
            is_whole = False
        if not is_whole or (keys.size and keys.dtype.kind not in "iu"):
            expected = 'a sparse vector, {"indices": [integers], "values": [as many numbers]}'
            raise InputError(f"{table.place(chunk, row, position)}: expected {expected}, got {quoted(cell)}")
        columns.append(keys)
        values.append(numbers)
    keys, filled = np.concatenate(columns, dtype=np.int64, casting="unsafe"), [part for part in values if part.size]
    rows = Ragged(bounds_of(list(map(len, columns))), keys, np.concatenate(filled or values))
    if (is_outside := (keys < 0) | (keys >= width)).any():
        place, key = table.place(chunk, rows.owners[is_outside.argmax()], position), keys[is_outside.argmax()]
        raise InputError(f"{place} has the index {key}, but the store's run from 0 to {width - 1}")
    return as_csr(rows, width)


def _set_block(table: Table, chunk: Chunk, position: int, separator: str | None) -> np.ndarray:
    """An object array with a set for each row."""
    sets, separator = np.empty(len(chunk), object), separator or member_separator(table, position)
    are_marks = _are_marks(telling_cells(table, position), separator)
    for row, cell in enumerate(as_list(chunk.columns[position])):
        try:
            members = _members(cell, separator)
            sets[row] = set(np.flatnonzero(_flags(members)).tolist() if are_marks else members)
        except _UNREADABLE:
            expected = "a list of 0 and 1 like the first" if are_marks else "a whole list of strings or integers"
            raise InputError(f"{table.place(chunk, row, position)}: expected {expected}, got {quoted(cell)}") from None
    return sets


def _flags(members: list[Any]) -> list[int]:
    return [_FLAGS[str(member).lower()] for member in members]


def _are_marks(cells: list[Any], separator: str | None) -> bool:
    """Whether they are equally long lists of 0 and 1 that mark columns. A set has at most two such members."""
    try:
        rows = [_members(cell, separator) for cell in cells]
        widths = {len(_flags(members)) for members in rows}
    except _UNREADABLE:
        return False
    return len(widths) == 1 and (max(widths) > 2 or any(isinstance(member, bool) for member in rows[0]))


def _members(cell: Any, separator: str | None) -> list[Any]:
    if cell is None or (isinstance(cell, float) and cell != cell):
        return []
    if not isinstance(cell, str):
        if isinstance(cell, dict | bytes):
            raise TypeError
        return [cell] if isinstance(cell, int) else as_list(cell)
    text = cell.strip()
    if not (match := _COLLECTION.fullmatch(text)):
        if separator is None and text:
            raise ValueError
        return [_member(part) for part in map(str.strip, text.split(None if separator == " " else separator)) if part]
    if text[0] == "[":
        with suppress(ValueError):
            return json.loads(text)
    inner = (match[1] or match[2] or "()")[1:-1]
    parts = [part.strip() for part in _MEMBER.findall(inner)]
    if "..." in parts or _MEMBER.sub("", inner).strip():
        raise ValueError
    if len(parts) == 1 and all(map(PLAIN_INTEGER.fullmatch, parts[0].split())):
        parts = parts[0].split()
    return [ast.literal_eval(part) if part[0] in "'\"" else _member(part) for part in parts]


def _member(text: str) -> str | int:
    return int(text) if PLAIN_INTEGER.fullmatch(text) and len(text) < 20 else text


def _bit_block(table: Table, chunk: Chunk, position: int, dim: int) -> np.ndarray:
    size, rows = -(-dim // 8), []
    for row, cell in enumerate(as_list(chunk.columns[position])):
        if (number := _bits_as_number(cell, dim)) is None or number >> dim:
            forms = f"{dim} digits 0 or 1" + f", or {dim // 4} hex digits" * (dim % 4 == 0)
            raise InputError(
                f"{table.place(chunk, row, position)}: expected {dim} bits, as {forms}; got {quoted(cell)}"
            )
        rows.append((number << -dim % 8).to_bytes(size))
    return np.unpackbits(np.frombuffer(b"".join(rows), np.uint8).reshape(-1, size), axis=1, count=dim)


def _bits_as_number(cell: Any, dim: int) -> int | None:
    if isinstance(cell, int):  # as a database keeps a hash
        return cell + (1 << dim) if -(1 << dim - 1) <= cell < 0 else cell
    if isinstance(cell, str) and (match := HEX.fullmatch(text := cell.strip())):
        if len(text) == dim and not text.strip("01"):
            return int(text, 2)
        return int(text, 16) if match[1] or 4 * len(text) == dim else None
    if not isinstance(cell, bytes):
        vector = numbers_of(cell)
        if vector is not None and len(vector) == dim and ((vector == 0) | (vector == 1)).all():
            cell = np.packbits(vector != 0).tobytes()
        elif vector is not None and (vector == (packed := vector.astype(np.int64))).all() and (packed >> 8 == 0).all():
            cell = packed.astype(np.uint8).tobytes()
        else:
            return None
    number, spare = int.from_bytes(cell), -dim % 8
    return number >> spare if len(cell) == -(-dim // 8) and not number % (1 << spare) else None
