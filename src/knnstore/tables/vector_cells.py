"""A whole vector in one cell, as a list or as some program printed it."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import CellReader, is_number, is_numeric_array
from knnstore.tables.table import Chunk, Table
from knnstore.values.messages import counted, quoted

# What stands around the brackets, as in array([1., 2.], dtype=float32), Float32[1, 2] or c(1, 2).
_WRAPPED = re.compile(
    r"(?:[\w.]+\(|<tf\.Tensor:[^\[]*|[A-Za-z]+[0-9]+)?\[{1,2}(?P<square>[^\[\]]*)\]{1,2}(?:,[^\[\]]*)?\)?>?"
    r"|\{(?P<curly>[^{}]*)\}|c?\((?P<round>.*)\)",
    re.DOTALL,
)
_SCALAR_WRAPPER = re.compile(r"""(?:np|numpy)\.\w+\(|tensor\(|[)'"]""")
_OPENING = re.compile(r"""(?:[\w.]+\(|<tf\.Tensor:[^\[]*)?\[[\[\s]*(?:np\.\w+\()?-?[0-9][-+.0-9e]*\)?[,\s]+[-0-9n.…]""")
_CUT = "holds vectors that were cut short when they were printed; save them whole, as lists or in Parquet"
_CELLS_TO_JUDGE_BY = 5
_FEWEST_BARE_INTEGERS = 16


def vector_of(cell: Any) -> np.ndarray | None:
    """The numbers of a list, or of its text; None for anything else."""
    try:
        vector = _parsed(cell.strip()) if isinstance(cell, str) else np.asarray(cell)
    except ValueError:
        return None
    if vector is not None and vector.ndim == 2 and len(vector) == 1:
        vector = vector[0]
    return vector if vector is not None and vector.ndim == 1 and vector.size and is_numeric_array(vector) else None


def _parsed(text: str) -> np.ndarray | None:
    match = _WRAPPED.fullmatch(text)
    inner = match[match.lastgroup or 0] if match else text
    if match and any(mark in inner for mark in "('\""):
        inner = _SCALAR_WRAPPER.sub("", inner)
    separator = next((mark for mark in ";|," if mark in inner), None)
    parts = (inner.rstrip().removesuffix(",") if match else inner).split(separator)
    # Accountants write minus three as (3), and 1,200 is one number.
    if "_" in inner or (not (match and match["round"] is None) and (len(parts) < 2 or is_number(text))):
        return None
    return np.array(parts, np.float64)


def is_cut_vector(cell: Any) -> bool:
    """Whether this is the text of a vector with its middle or its end left out."""
    if not isinstance(cell, str) or not _OPENING.match(cell.lstrip()):
        return False
    return "..." in cell or "…" in cell or ("]" not in cell and len(cell.replace(",", " ").split()) > 2)


def telling_cells(table: Table, position: int) -> list[Any]:
    cells, reader = table.head.columns[position], CellReader(None)
    if is_numeric_array(cells):
        return list(cells[:1])
    return list(islice((cell for cell in cells if not reader.is_missing(cell)), _CELLS_TO_JUDGE_BY))


def vector_widths(table: Table) -> dict[int, int]:
    """The columns that hold a vector in each cell, with its length."""
    widths = {}
    for position in table.head.columns:
        cells = telling_cells(table, position)
        found = [(cell, len(vector)) for cell in cells if (vector := vector_of(cell)) is not None]
        if 2 * len(found) < len(cells) or not found:
            continue
        first, width = found[0]
        if isinstance(first, str) and not _WRAPPED.fullmatch(first.strip()):
            # Without brackets, a few numbers could be a telephone number, a list of codes or a place.
            is_long = width >= (3 if any("." in cell for cell, _ in found) else _FEWEST_BARE_INTEGERS)
            if not is_long or any(other != width for _, other in found):
                continue
        widths[position] = width
    return widths


def refuse_cut_vectors(table: Table, positions: Iterable[int]) -> None:
    for position in positions:
        if any(map(is_cut_vector, telling_cells(table, position))):
            raise InputError(f"{table.label}: column {table.names[position]!r} {_CUT}, or leave it out with --ignore")


def vector_block(table: Table, chunk: Chunk, position: int, width: int) -> np.ndarray:
    """A column of vectors as a matrix of shape (rows, width)."""
    cells = chunk.columns[position]
    if is_numeric_array(cells) and cells.shape[1:] == (width,):
        return cells
    vectors = []
    for row, cell in enumerate(cells):
        vector = vector_of(cell)
        if vector is None or len(vector) != width:
            place = table.place(chunk, row, position)
            if is_cut_vector(cell):
                raise InputError(f"{place} {_CUT}")
            found = quoted(cell) if vector is None else counted(len(vector), "number")
            raise InputError(f"{place}: expected a list of {width} numbers, got {found}")
        vectors.append(vector)
    return np.stack(vectors)
