"""The file that makes a folder a store. It gives the format, and the generation at which to start looking."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knnstore.errors import DamagedError, StorageError
from knnstore.files import disk, drafts
from knnstore.storage.records.state import FORMAT

NAME = "knnstore.txt"
# While this exists without a marker, the folder holds a creation that never finished.
CREATION_NAME = "knnstore.new"
GENERATION_PREFIX = "gen-"

_FORMAT_LINE = re.compile(rb"knnstore format (\d{1,9})\r?\n")
_GENERATION_LINE = re.compile(rb"generation (\d{1,9})\r?\n")


def read_generation(folder: str) -> int:
    path = os.path.join(folder, NAME)
    with disk.when_unshared(lambda: open(path, "rb")) as file:
        format_line, generation_line = file.readline(100), file.readline(100)
    version, generation = _FORMAT_LINE.fullmatch(format_line), _GENERATION_LINE.fullmatch(generation_line)
    if version and int(version[1]) > FORMAT:
        raise StorageError(
            f"{folder} has format {int(version[1])}, but this knnstore reads only up to {FORMAT}; upgrade it"
        )
    if not version or not generation or not int(version[1]):
        raise DamagedError(f"{path} is damaged, or was not written by knnstore")
    return int(generation[1])


def version(folder: str) -> tuple[int, ...] | None:
    return disk.version(os.path.join(folder, NAME))


def write(folder: str, generation: int, durable: bool) -> None:
    with drafts.draft(Path(folder, NAME), durable) as draft:
        draft.write_bytes(_text(generation))


@contextmanager
def creation(folder: str, generation: int, durable: bool) -> Iterator[None]:
    """The block puts the first generation into the folder, which then becomes a store. Needs the writer lock."""
    draft = Path(folder, CREATION_NAME)
    draft.write_bytes(_text(generation))
    if durable:
        disk.sync_folder(folder)
    for leftover in Path(folder).glob(f"{GENERATION_PREFIX}[0-9]*"):
        disk.remove_folder(leftover)
    yield
    if durable:
        disk.sync_folder(folder)
        with suppress(PermissionError):  # a parent may be enterable and yet not readable
            disk.sync_folder(os.path.dirname(folder))
    drafts.publish(draft, Path(folder, NAME), durable)


def _text(generation: int) -> bytes:
    return f"knnstore format {FORMAT}\ngeneration {generation}\n".encode()
