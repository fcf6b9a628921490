"""Words and their vectors: GloVe and word2vec text, and binary word2vec."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from knnstore.errors import InputError
from knnstore.tables.cells import spelled_number
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.table import CHUNK_BYTES, VECTOR, Chunk, Reading, Table
from knnstore.values.messages import counted

_SIZE_LINE = re.compile(rb"([0-9]{1,18}) ([1-9][0-9]{0,5}) *\r?\n")
_LINE_OF_TEXT = re.compile(rb"[^\x00-\x08\n]*(?: [-+.0-9eE]+){2} *(?:\r?\n|\Z)|[\t-\r -~]*\Z")
_COORDINATE = re.compile(r"[-+]?[0-9]*\.[0-9]{3,}(?:[eE][-+]?[0-9]+)?|-[0-9]*\.[0-9]+")
_LONGEST_WORD = 4096


def _fields(line: str) -> list[str]:
    # Not split(): other kinds of space occur within words.
    return line.rstrip("\r\n ").split(" ")


def _is_size_line(line: str) -> bool:
    fields = _fields(line)
    return len(fields) == 2 and all(field.isdecimal() and len(field) < 19 for field in fields)


def looks_like_words(lines: list[str]) -> bool:
    has_size = bool(lines) and _is_size_line(lines[0])
    rows = [_fields(line) for line in lines[has_size:][:20] if line.strip()]
    if not rows:
        return False
    dim = max(int(_fields(lines[0])[1]), 1) if has_size else _usual_dim(rows)
    words = [" ".join(row[:-dim]) or row[0] for row in rows]
    are_vectors = all(len(row) > 2 and all(map(_is_value, row[-dim:][:8])) for row in rows[:2])
    return are_vectors and len(set(words)) == len(words) and not all(map(_is_value, words))


def is_binary_word2vec(start: bytes) -> bool:
    """Whether these first bytes are a line of two sizes, and then something other than text."""
    size = _SIZE_LINE.match(start)
    return size is not None and not _LINE_OF_TEXT.match(start, size.end())


def _is_value(text: str) -> bool:
    return spelled_number(text, ".") is not None


def _usual_dim(rows: list[list[str]]) -> int:
    counts = Counter(len(row) - 1 for row in rows)
    return max(min(counts, key=lambda dim: (-counts[dim], dim), default=1), 1)


class WordTable(Table):
    unit = "line"
    id_column = "word"

    def __init__(self, file: InputFile, reading: Reading) -> None:
        super().__init__(file.label, ["word", VECTOR])
        self._file, self._encoding, self._skipped = file, reading.encoding, reading.skip or 0
        lines = file.first_lines(reading)
        first = next(filter(str.strip, lines), "")
        self._dim = _usual_dim([_fields(line) for line in lines if line.strip()])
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
        word, values = fields[: -self._dim], fields[-self._dim :]
        # A word may hold spaces, as "route 66" does, but a value at its end means that the line is too long.
        is_too_long = len(word) > 1 and (
            _COORDINATE.fullmatch(word[-1])
            or (self.row_count is None and _is_value(word[-1]) and ("." in word[-1]) == ("." in "".join(values)))
        )
        if word and not is_too_long:
            with suppress(ValueError):
                return " ".join(word), np.array(values, np.float32)
        raise InputError(f"{self.label}, line {number} is not a word followed by {self._dim} numbers")


class BinaryWordTable(Table):
    """After a line with the two sizes, each word is followed by a space, its float32 values and maybe a line end."""

    unit = id_column = "word"

    def __init__(self, file: InputFile, reading: Reading) -> None:
        super().__init__(file.label, ["word", VECTOR])
        self._file, self._encoding = file, reading.encoding or "utf-8"
        with file.open() as stream:
            size = _SIZE_LINE.fullmatch(stream.readline(64))
        if not size:
            raise InputError(f"{file.label} does not start with the numbers of words and of dimensions")
        self.row_count, self._dim = int(size[1]), int(size[2])

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        record = re.compile(rb"\n?([^ ]{0,%d}) (.{%d})" % (_LONGEST_WORD, 4 * self._dim), re.DOTALL)
        count, rest = 0, b""
        with self._file.open() as stream:
            stream.readline()
            while block := stream.read(CHUNK_BYTES // 4 + 4 * self._dim):
                data, end, vectors = rest + block, 0, bytearray()
                words: list[str] = []
                while found := record.match(data, end):
                    words.append(self._decoded(found[1], count + len(words) + 1))
                    vectors += found[2]
                    end = found.end()
                rest = data[end:]
                if not words:
                    break
                matrix = np.frombuffer(vectors, "<f4").reshape(-1, self._dim)
                yield Chunk({0: words, 1: matrix}, range(count + 1, count + 1 + len(words)))
                count += len(words)
        if count != self.row_count or rest.strip():
            raise InputError(
                f"{self.label} announces {counted(self.row_count or 0, 'word')} but holds {count:,}"
                + (" and a broken one" if rest.strip() else "")
            )

    def _decoded(self, word: bytes, number: int) -> str:
        try:
            return word.decode(self._encoding)
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{self.label}, word {number} is not {self._encoding} text; see --encoding") from error
