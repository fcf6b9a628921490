"""GloVe and word2vec text: a word and its vector on each line."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import spelled_number
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.table import CHUNK_BYTES, VECTOR, Chunk, Reading, Table


def _fields(line: str) -> list[str]:
    # Not split(): other kinds of space occur within words.
    return line.rstrip("\r\n ").split(" ")


def _is_size_line(line: str) -> bool:
    fields = _fields(line)
    return len(fields) == 2 and all(field.isdecimal() and len(field) < 19 for field in fields)


def looks_like_words(lines: list[str]) -> bool:
    rows = [_fields(line) for line in lines[bool(lines) and _is_size_line(lines[0]) :][:20] if line.strip()]
    if not rows or len({row[0] for row in rows}) < len(rows):
        return False
    are_vectors = all(len(row) > 2 and None not in (spelled_number(cell, ".") for cell in row[1:9]) for row in rows[:2])
    return are_vectors and any(spelled_number(row[0], ".") is None for row in rows)


class WordTable(Table):
    unit = "line"
    id_column = "word"

    def __init__(self, file: InputFile, reading: Reading) -> None:
        super().__init__(file.label, ["word", VECTOR])
        self._file, self._encoding, self._skipped = file, reading.encoding, reading.skip or 0
        lines = file.first_lines(reading)
        first = next(filter(str.strip, lines), "")
        self._dim = max(len(_fields(first)) - 1, 1)
        if _is_size_line(first):
            self.row_count, self._dim = map(int, _fields(first))
            self._skipped += lines.index(first) + 1

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        numbered_lines = islice(enumerate(self._file.lines(self._encoding), 1), self._skipped, None)
        filled = (item for item in numbered_lines if item[1].strip())
        count = 0
        while batch := list(islice(filled, CHUNK_BYTES // (32 * self._dim + 200) + 1)):
            words, vectors = zip(*(self._parsed(*item) for item in batch), strict=True)
            count += len(batch)
            yield Chunk({0: words, 1: np.stack(vectors)}, [number for number, _ in batch])
        if self.row_count not in (None, count):
            raise InputError(f"{self.label} announces {self.row_count:,} words but holds {count:,}")

    def _parsed(self, number: int, line: str) -> tuple[str, np.ndarray]:
        fields = _fields(line)
        word = fields[: -self._dim]
        try:
            # A word may hold spaces, but a number at its end means that the line is too long.
            if word and (len(word) == 1 or spelled_number(word[-1], ".") is None):
                return " ".join(word), np.array(fields[-self._dim :], np.float32)
        except ValueError:
            pass
        raise InputError(f"{self.label}, line {number} is not a word followed by {self._dim} numbers")
