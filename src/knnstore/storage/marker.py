"""The file that makes a folder a store. It gives the format, the generation at which to start, and the store's tag."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from knnstore.errors import DamagedError, StorageError
from knnstore.files import disk, drafts
from knnstore.storage.layout import CREATION_MARKER, MARKER, generation_paths
from knnstore.storage.records.state import FORMAT

_FORMAT_LINE = re.compile(rb"knnstore format (\d{1,9})\r?\n")
_GENERATION_LINE = re.compile(rb"generation (\d{1,9})\r?\n")


class Marker(NamedTuple):
    generation: int
    tag: bytes  # tells a compacted store from another that took its place; empty in a store of format 1


def read(folder: str) -> Marker:
    path = os.path.join(folder, MARKER)
    with disk.when_unshared(lambda: open(path, "rb")) as file:
        format_line, generation_line, tag_line = (file.readline(100) for _ in range(3))
    version, generation = _FORMAT_LINE.fullmatch(format_line), _GENERATION_LINE.fullmatch(generation_line)
    if version and int(version[1]) > FORMAT:
        raise StorageError(
            f"{folder} has format {int(version[1])}, but this knnstore reads only up to {FORMAT}; upgrade it"
        )
    if not version or not generation or not int(version[1]):
        raise DamagedError(f"{path} is damaged, or was not written by knnstore")
    return Marker(int(generation[1]), tag_line)


def version(folder: str) -> tuple[int, ...] | None:
    return disk.version(os.path.join(folder, MARKER))


def new(generation: int) -> Marker:
    """The marker of a store that is new."""
    return Marker(generation, f"store {os.urandom(8).hex()}\n".encode())


def write(folder: str, marker: Marker, durable: bool) -> None:
    with drafts.draft(Path(folder, MARKER), durable) as draft:
        draft.write_bytes(_text(marker))


@contextmanager
def creation(folder: str, durable: bool) -> Iterator[None]:
    """The block puts generation 1 into the folder, which then becomes a store. Needs the writer lock."""
    draft = Path(folder, CREATION_MARKER)
    draft.write_bytes(_text(new(1)))
    if durable:
        disk.sync_folder(folder)
    for leftover in generation_paths(folder):
        disk.remove_folder(leftover)
    yield
    if durable:
        disk.sync_folder(folder)
        with suppress(PermissionError):  # a parent may be enterable and yet not readable
            disk.sync_folder(os.path.dirname(folder))
    drafts.publish(draft, Path(folder, MARKER), durable)


def _text(marker: Marker) -> bytes:
    return f"knnstore format {FORMAT}\ngeneration {marker.generation}\n".encode() + marker.tag
