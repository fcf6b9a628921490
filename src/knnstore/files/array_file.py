"""An append-only file: written with pwrite, read through a map. Bytes past the committed length mean nothing."""

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

from knnstore.errors import DamagedError
from knnstore.files import disk

HUGE_PAGE_BYTES = 2 << 20
MOST_SPARE_BYTES = 8 << 20
SMALL_WRITE_BYTES = 16 << 10
SMALL_WRITES_AHEAD = 128


def _spare_bytes(length: int, last_write: int) -> int:
    """Later adds land in zeros written ahead: their sync then changes no file size, and readers keep their map."""
    for_small_writes = SMALL_WRITES_AHEAD * last_write if last_write <= SMALL_WRITE_BYTES else 0
    return min(max(length // 32, min(for_small_writes, length)), MOST_SPARE_BYTES)


class ArrayFile:
    def __init__(self, path: str, writable: bool, create: bool = False) -> None:
        self.path = path
        flags = (os.O_RDWR if writable else os.O_RDONLY) | (os.O_CREAT if create else 0) | disk.BINARY
        try:
            self.descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            raise DamagedError(f"{path} is missing") from None
        self._close = weakref.finalize(self, os.close, self.descriptor)
        self._close.atexit = False  # other exit handlers may still write
        self._maps: dict[bool, mmap.mmap | bytes] = {False: b"", True: b""}

    def close(self) -> None:
        self._close()
        self.descriptor = -1
        self._maps = {False: b"", True: b""}

    def checked_size(self, length: int) -> int:
        size = os.fstat(self.descriptor).st_size
        if size < length:
            raise DamagedError(f"{self.path} is cut short: it has {size} bytes of {length}")
        return size

    def mapped(self, length: int, scattered: bool = False) -> mmap.mmap | bytes:
        """A map of at least `length` bytes. A scattered one does no read-ahead. Older maps live on with their users."""
        current = self._maps[scattered]
        if len(current) < length:
            with disk.reported(self.path):
                current = self._map(length)
            if scattered and hasattr(mmap, "MADV_RANDOM"):
                current.madvise(mmap.MADV_RANDOM)
            self._maps[scattered] = current
        return current

    def sliceable(self, length: int) -> Any:
        """Like `mapped`, but its slices are `bytes`."""
        return self.mapped(length)

    @property
    def size(self) -> int:
        return self.checked_size(0)

    def trim(self, length: int) -> None:
        """Give back what an unfinished write left. No reader touches bytes past the committed length."""
        if self.checked_size(length) > length + _spare_bytes(length, SMALL_WRITE_BYTES):
            with suppress(OSError):  # Windows refuses while the file is mapped
                os.ftruncate(self.descriptor, length)

    def _map(self, length: int) -> mmap.mmap:
        while True:
            size = self.checked_size(length)
            with suppress(ValueError):  # a writer trimmed the file just now
                return mmap.mmap(self.descriptor, size, access=mmap.ACCESS_READ)


class Appender:
    """One transaction's writes to a file, cut at huge-page boundaries so that the page cache can use huge pages."""

    def __init__(self, file: ArrayFile, length: int) -> None:
        self._file = file
        self._start = self._written = length
        self._held = bytearray()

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
        held, self._held = self._held, bytearray()
        self._write(held)

    def finish(self) -> None:
        self.flush()
        descriptor, appended = self._file.descriptor, self._written - self._start
        if appended and self._file.checked_size(self._written) == self._written:
            with suppress(OSError):  # the spare is a luxury on a full disk
                disk.write_at(descriptor, bytes(_spare_bytes(self._written, appended)), self._written)

    def start_sync(self) -> None:
        """Set a small write on its way, so that the files of one commit travel to the disk together."""
        if 0 < self._written - self._start < mmap.PAGESIZE and hasattr(os, "posix_fadvise"):
            # This starts the writeback. It would also drop whole pages from the cache, but the range holds none.
            os.posix_fadvise(self._file.descriptor, self._start, self._written - self._start, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        if self._written > self._start:
            disk.sync_file(self._file.descriptor)

    def _write(self, data: bytearray | memoryview) -> None:
        if data:
            disk.write_at(self._file.descriptor, data, self._written)
            self._written += len(data)
