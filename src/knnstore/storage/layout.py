"""The names in a store's folder, and whether a folder holds a store."""

import os

from knnstore.errors import DamagedError, StorageError

MARKER = "knnstore.txt"
# While this exists without a marker, the folder holds a creation that never finished.
CREATION_MARKER = "knnstore.new"
WRITER_LOCK = "writer.lock"
UPKEEP_LOCK = "upkeep.lock"
GENERATION_PREFIX = "gen-"
# What systems and tools put in a folder that its owner sees as empty. Hidden names count too.
_CLUTTER = {"lost+found", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir", "icon\r"}


def generation_path(folder: str, number: int) -> str:
    return os.path.join(folder, f"{GENERATION_PREFIX}{number:06d}")


def generation_number(path: str) -> int:
    return int(os.path.basename(path).removeprefix(GENERATION_PREFIX))


def generation_paths(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if _is_generation(name)]


def holds_store(path: str) -> bool:
    """Whether a store is there. False means that one could be made; anything else at the path raises."""
    for _ in range(2):  # a listing can miss a marker that is being renamed into place
        try:
            names = set(os.listdir(path))
        except FileNotFoundError:
            return False
        except OSError as error:
            if isinstance(error, NotADirectoryError) or os.path.isfile(path):
                raise StorageError(f"{path} is a file, and a store is a folder") from None
            raise
        if MARKER in names:
            return True
        if CREATION_MARKER in names or all(map(_is_clutter, names - {WRITER_LOCK})):
            return False
    if any(map(_is_generation, names)):
        raise DamagedError(f"{os.path.join(path, MARKER)} is missing")
    raise StorageError(f"{path} is not a store, and is not empty")


def _is_generation(name: str) -> bool:
    return name.startswith(GENERATION_PREFIX) and name.removeprefix(GENERATION_PREFIX).isdigit()


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER
