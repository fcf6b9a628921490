"""An append-only file: written with pwrite, read through a map. Bytes past the committed length mean nothing."""

import mmap
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from knnstore.errors import DamagedError
from knnstore.files import disk
from knnstore.files.maps import map_file, read_only

HUGE_PAGE_BYTES = 2 << 20
MOST_SPARE_BYTES = 8 << 20
SMALL_WRITE_BYTES = 16 << 10
SMALL_WRITES_AHEAD = 128


def _spare_bytes(length: int, last_write: int) -> int:
    """Later adds land in zeros written ahead: their sync then changes no file size, and readers keep their map."""
    for_small_writes = SMALL_WRITES_AHEAD * last_write if last_write <= SMALL_WRITE_BYTES else 0
    return min(max(length // 32, min(for_small_writes, length)), MOST_SPARE_BYTES)


class ArrayFile:
    """It holds maps and no descriptor, so it can grow only while the file is at its path."""

    def __init__(self, path: str, writable: bool, create: bool = False) -> None:
        self.path = path
        if create:
            Path(path).touch()
        self.identity = disk.Descriptor(path, writable).identity
        self._maps: dict[bool, Any] = {False: b"", True: b""}

    def opened(self, writable: bool) -> disk.Descriptor:
        file = disk.Descriptor(self.path, writable)
        disk.require_in_place(self.path, self.identity, file.identity)
        return file

    @property
    def size(self) -> int:
        status = disk.status(self.path)
        return len(self._maps[False]) if status is None else status.st_size

    def checked_size(self, length: int) -> int:
        size = os.stat(self.path).st_size
        if size < length:
            raise DamagedError(f"{self.path} is cut short: it has {size} bytes of {length}")
        return size

    def mapped(self, length: int, scattered: bool = False) -> memoryview:
        """A map of at least `length` bytes. A scattered one does no read-ahead. Older maps live on with their users."""
        return read_only(self.sliceable(length, scattered))

    def sliceable(self, length: int, scattered: bool = False) -> Any:
        """Like `mapped`, but its slices are `bytes`."""
        maps = self._maps
        if len(maps[scattered]) < length:
            with disk.reported(self.path), closing(self.opened(writable=False)) as file:
                # The usual map is made too, since the file may be gone by the time that one is wanted.
                maps = maps | {kind: self._map(file, length, kind) for kind in {False, scattered}}
            self._maps = {kind: max(self._maps[kind], maps[kind], key=len) for kind in maps}
        return maps[scattered]

    def trim(self, length: int) -> None:
        """Give back what an unfinished write left. No reader touches bytes past the committed length."""
        if self.checked_size(length) > length + _spare_bytes(length, SMALL_WRITE_BYTES):
            with suppress(OSError), closing(self.opened(writable=True)) as file:  # Windows refuses while it is mapped
                os.ftruncate(file.number, length)

    def _map(self, file: disk.Descriptor, length: int, scattered: bool) -> Any:
        while True:
            size = self.checked_size(length)
            with suppress(ValueError):  # on Windows, a writer trimmed the file just now
                return map_file(file, size, scattered)


class Appender:
    """One transaction's writes to a file, cut at huge-page boundaries so that the page cache can use huge pages."""

    def __init__(self, file: ArrayFile, length: int) -> None:
        self._file = file
        self._start = self._written = length
        self._held = bytearray()
        self._opened: disk.Descriptor | None = None

    def append(self, data: bytes | memoryview) -> None:
        data = memoryview(data)
        to_boundary = -(self._written + len(self._held)) % HUGE_PAGE_BYTES
        if len(data) < to_boundary:
            self._held += data
            return
        self._held += data[:to_boundary]
        self.flush()
        last_boundary = len(data) - (len(data) - to_boundary) % HUGE_PAGE_BYTES
        self._write(data[to_boundary:last_boundary])
        self._held += data[last_boundary:]

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, bytearray()
            self._write(held)

    def finish(self) -> None:
        self.flush()
        if self._opened is not None and self._opened.size_at_opening <= self._written:
            with suppress(OSError):  # the spare is a luxury on a full disk
                spare = bytes(_spare_bytes(self._written, self._written - self._start))
                disk.write_at(self._opened.number, spare, self._written)

    def start_sync(self) -> None:
        """Set a small write on its way, so that the files of one commit travel to the disk together."""
        if self._opened is not None and self._written - self._start < mmap.PAGESIZE and hasattr(os, "posix_fadvise"):
            # This starts the writeback. It would also drop whole pages from the cache, but the range holds none.
            os.posix_fadvise(self._opened.number, self._start, self._written - self._start, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        if self._opened is not None:
            disk.sync_file(self._opened.number)

    def _write(self, data: bytearray | memoryview) -> None:
        if data:
            self._opened = self._opened or self._file.opened(writable=True)
            disk.write_at(self._opened.number, data, self._written)
            self._written += len(data)
