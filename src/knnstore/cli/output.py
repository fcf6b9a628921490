"""Data to standard output, and everything else to standard error."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

import click

from knnstore.tables import Progress
from knnstore.values import progress
from knnstore.values.csv_cells import csv_cell
from knnstore.values.text_forms import to_json

_PLAIN_LINE = re.compile(r'(?![\s\ufeff])[^"\t\r\n]+')
# Control characters, and those that reorder text: a terminal would obey them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST_CELL = 60
_ROWS_ALIGNED_TOGETHER = 1000


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


class _Terminal(io.TextIOBase):
    """A terminal's stream that shows control characters, except line ends, as escapes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write("\n".join(map(printable, text.replace("\r\n", "\n").split("\n"))))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def isatty(self) -> bool:
        return True


def safe_stdout() -> Any:
    if sys.stdout.isatty():
        return _Terminal(sys.stdout)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    return sys.stdout


def note(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)


def print_json(value: Any) -> None:
    print(to_json(value, indent=2))


def for_people(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    if isinstance(value, list):
        return f"[{', '.join(map(for_people, value))}]"
    if isinstance(value, dict | bytes):
        return to_json(value, ensure_ascii=False)
    return "" if value is None else str(value)


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def print_facts(facts: Sequence[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in facts)
    for name, value in facts:
        print(f"{name:<{width}}  {printable(value)}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns, with numbers to the right and long cells cut short."""
    rows = iter(rows)
    while block := list(islice(rows, _ROWS_ALIGNED_TOGETHER)):
        cells = [[_shortened(printable(for_people(value))) for value in row] for row in (header, *block)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        sides = [">" if isinstance(value, int | float) else "<" for value in block[0]]
        formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
        for row in cells:
            print("  ".join(map(format, row, formats)).rstrip())


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = iter(rows)
    # The first row comes before the header is printed, so that a refusal prints nothing.
    first = list(islice(rows, 1))
    # The writer quotes a carriage return only if its line end has one.
    writer = csv.writer(SimpleNamespace(write=lambda line: print(line[:-2])), lineterminator="\r\n")
    writer.writerows(map(csv_cell, row) for row in chain([header], first, rows))


def print_ids(ids: Iterable[Any], as_json: bool) -> None:
    """One on each line, in quotes if a reader of such lists would else take it apart or trim it."""
    if as_json:
        print_json_array(ids)
        return
    for text in map(str, ids):
        print(text if _PLAIN_LINE.fullmatch(text) else '"' + text.replace('"', '""') + '"')


def unlike(name: str, taken: Sequence[str]) -> str:
    """A name for a column that none of the others has."""
    return unlike(f"{name}_", taken) if name in taken else name


def print_json_array(items: Iterable[Any]) -> None:
    """One item on each line, as they come."""
    opening = "["
    for item in items:
        sys.stdout.write(f"{opening}\n{to_json(item)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A table on a terminal, and CSV anywhere else."""
    (print_table if sys.stdout.isatty() else print_csv)(header, rows)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Only a terminal is shown progress."""
    with progress.bar() if sys.stderr.isatty() else nullcontext(lambda stage, rows, total: None) as listener:
        yield listener
