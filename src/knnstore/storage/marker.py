"""The file that makes a folder a store. It gives the format, and the generation at which to start looking."""

import os
import re

from knnstore.errors import DamagedError, StorageError
from knnstore.files import disk

FORMAT = 1
NAME = "knnstore.txt"
# While this exists without a marker, the folder holds a creation that never finished.
FIRST_DRAFT_NAME = "knnstore.new"
DRAFT_NAME = "knnstore.next"

_FORMAT_LINE = re.compile(rb"knnstore format (\d{1,9})\r?\n")
_GENERATION_LINE = re.compile(rb"generation (\d{1,9})\r?\n")


def read_generation(folder: str) -> int:
    path = os.path.join(folder, NAME)
    with open(path, "rb") as file:
        format_line, generation_line = file.readline(100), file.readline(100)
    version, generation = _FORMAT_LINE.fullmatch(format_line), _GENERATION_LINE.fullmatch(generation_line)
    if version and int(version[1]) > FORMAT:
        raise StorageError(f"{folder} has format {int(version[1])}, but this knnstore reads only {FORMAT}; upgrade it")
    if not version or not generation or int(version[1]) != FORMAT:
        raise DamagedError(f"{path} is damaged, or was not written by knnstore")
    return int(generation[1])


def write_draft(folder: str, draft_name: str, generation: int, durable: bool) -> None:
    text = f"knnstore format {FORMAT}\ngeneration {generation}\n"
    disk.write_file(os.path.join(folder, draft_name), text.encode(), durable)
    if durable:
        disk.sync_folder(folder)


def publish(folder: str, draft_name: str, durable: bool) -> None:
    disk.rename(os.path.join(folder, draft_name), os.path.join(folder, NAME))
    if durable:
        disk.sync_folder(folder)


def write(folder: str, generation: int, durable: bool) -> None:
    write_draft(folder, DRAFT_NAME, generation, durable)
    publish(folder, DRAFT_NAME, durable)
