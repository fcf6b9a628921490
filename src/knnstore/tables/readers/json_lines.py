"""JSON Lines, and a JSON array of the same objects."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from knnstore.errors import InputError
from knnstore.tables.readers.input_file import InputFile
from knnstore.tables.table import MAX_COLUMNS, VECTOR, Chunk, Reading, Table, record_chunks

# An array has to be parsed whole.
MAX_ARRAY_CHARACTERS = 1 << 28


class JsonTable(Table):
    unit = "line"

    def __init__(self, file: InputFile, reading: Reading) -> None:
        self._file, self._encoding, self.label = file, reading.encoding, file.label
        self._array = self._whole_array()
        if self._array is not None:
            self.unit = "item"
        names: dict[str, Any] = {}
        self.row_count = 0
        for _, record, _ in self._records():
            names.update(record)
            self.row_count += 1
            if len(names) > MAX_COLUMNS:
                break
        super().__init__(file.label, list(names))

    def _whole_array(self) -> list[Any] | None:
        lines = self._file.lines(self._encoding, MAX_ARRAY_CHARACTERS)
        text = [next(filter(str.strip, lines), "")]
        start = text[0].lstrip()
        if not start.startswith("[") or start[1:].lstrip()[:1] not in ("", "{", "["):
            return None
        size = 0
        for line in lines:
            text.append(line)
            size += len(line)
            if size > MAX_ARRAY_CHARACTERS:
                raise InputError(f"{self.label} is a JSON array of over 256 MiB; write it as JSON Lines")
        return self._parsed("".join(text), 1)

    def _parsed(self, text: str, line: int) -> Any:
        try:
            return json.loads(text.rstrip())
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise InputError(
                f"{self.label}, line {line} is not valid JSON ({getattr(error, 'msg', error)}); "
                "the file must hold one object a line, or one array of objects"
            ) from error

    def _records(self) -> Iterator[tuple[int, dict[str, Any], int]]:
        """Each record with its number and the length of its text."""
        if self._array is None:
            lines = enumerate(self._file.lines(self._encoding), 1)
            items = ((number, self._parsed(line, number), len(line)) for number, line in lines if line.strip())
        else:
            items = ((number, item, 0) for number, item in enumerate(self._array, 1))
        for number, item, size in items:
            if not isinstance(item, dict | list):
                raise InputError(f"{self.label}, {self.unit} {number} is neither an object nor a list of numbers")
            yield number, item if isinstance(item, dict) else {VECTOR: item}, size

    def chunks(self, positions: Sequence[int]) -> Iterator[Chunk]:
        sized = ((number, fields, 4 * size + 8 * len(positions) + 2000) for number, fields, size in self._records())
        return record_chunks(sized, self.names, positions)
