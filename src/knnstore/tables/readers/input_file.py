"""Bytes and lines from a file, gzipped or not."""

import gzip
import importlib
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from knnstore.errors import Error, InputError, MissingExtraError
from knnstore.tables.table import Reading

MAX_LINE = 1 << 24


@dataclass(frozen=True)
class InputFile:
    """A regular file, and what to call it in messages."""

    path: Path
    label: str

    @property
    def is_gzipped(self) -> bool:
        with self.path.open("rb") as stream:
            return stream.read(3) == b"\x1f\x8b\x08"

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            with gzip.open(self.path) if self.is_gzipped else self.path.open("rb") as stream:
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.label} is a damaged or incomplete gzip file: {error}") from error

    def lines(self, encoding: str | None, longest: int = MAX_LINE) -> Iterator[str]:
        """Each line with its line end."""
        try:
            with (
                self.open() as stream,
                io.TextIOWrapper(stream, encoding or json.detect_encoding(stream.peek(4)), newline="") as text,
            ):
                line = text.readline(longest).removeprefix("\ufeff")
                while line:
                    if len(line) >= longest - 1:
                        raise InputError(f"{self.label} has a line of over {longest:,} characters, which is the limit")
                    yield line
                    line = text.readline(longest)
        except LookupError as error:
            raise InputError(f"unknown encoding {encoding!r}") from error
        except UnicodeError as error:
            raise InputError(
                f"{self.label} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding, such as "
                "--encoding cp1252 (Excel's CSV), or its --format if it is not text"
            ) from error

    def first_lines(self, reading: Reading) -> list[str]:
        """Enough lines to tell how the file is written."""
        lines, size = [], 0
        for line in islice(self.lines(reading.encoding), reading.skip, (reading.skip or 0) + 200):
            lines.append(line)
            if (size := size + len(line)) > 1 << 20:
                break
        return lines

    @contextmanager
    def parsed_as(self, kind: str) -> Iterator[None]:
        """Report a library's failure to parse the file. Each raises many unrelated types on damaged input."""
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{self.label} is not a readable {kind} file: {error}") from error


def optional_module(name: str, feature: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingExtraError(feature, extra) from error
