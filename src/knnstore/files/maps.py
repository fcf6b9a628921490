"""Read-only maps that hold no descriptor. Python's own keep one each, which would limit how many stores can be open."""

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from knnstore.files import disk


def map_file(file: disk.Descriptor, size: int, scattered: bool) -> Any:
    """A buffer whose slices are `bytes`, unmapped when its last user goes. A scattered one does no read-ahead."""
    address, unmap = _map(file, size, scattered)
    buffer = (ctypes.c_char * size).from_address(address)
    weakref.finalize(buffer, unmap).atexit = False  # other exit handlers may still read
    return buffer


def read_only(buffer: Any) -> memoryview:
    """The view to give to NumPy, so that a stray write raises instead of killing the process."""
    return memoryview(buffer).cast("B").toreadonly()


if sys.platform == "win32":

    def _map(file: disk.Descriptor, size: int, scattered: bool) -> tuple[int, Callable[[], object]]:
        mapped = mmap.mmap(file.number, size, access=mmap.ACCESS_READ)  # there, handles are not scarce
        path = file.path  # and not the file, which would stay open

        def unmap() -> None:
            mapped.close()
            disk.retry_removals(path)

        return np.frombuffer(mapped, np.uint8).ctypes.data, unmap

else:
    _FAILED = np.iinfo(np.uintp).max
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    _libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    _libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t

    def _map(file: disk.Descriptor, size: int, scattered: bool) -> tuple[int, Callable[[], object]]:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.number, 0)
        if address == _FAILED:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        if scattered:
            _libc.madvise(address, size, mmap.MADV_RANDOM)
        return address, partial(_libc.munmap, address, size)
