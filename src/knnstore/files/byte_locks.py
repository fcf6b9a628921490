"""Locks on ranges of a file, which never wait.

They belong to one opening of the file, not to a process or its ID, and end when that is closed or its holder dies. A
shared lock needs only permission to read.
"""

import struct
import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE

    _FAIL_IMMEDIATELY, _EXCLUSIVE, _LOCK_VIOLATION = 1, 2, 33
    _OVERLAPPED = struct.Struct("16xQ8x")
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.LockFileEx.argtypes = HANDLE, DWORD, DWORD, DWORD, DWORD, ctypes.c_void_p
    _kernel32.UnlockFileEx.argtypes = HANDLE, DWORD, DWORD, DWORD, ctypes.c_void_p

    def _range(start: int, length: int) -> tuple[int, int, int, object]:
        return 0, length & 0xFFFFFFFF, length >> 32, ctypes.create_string_buffer(_OVERLAPPED.pack(start))

    def try_lock(descriptor: int, start: int, length: int, shared: bool) -> bool:
        flags = _FAIL_IMMEDIATELY if shared else _FAIL_IMMEDIATELY | _EXCLUSIVE
        if _kernel32.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, *_range(start, length)):
            return True
        if (code := ctypes.get_last_error()) != _LOCK_VIOLATION:
            raise ctypes.WinError(code)
        return False

    def unlock(descriptor: int, start: int, length: int) -> None:
        _kernel32.UnlockFileEx(msvcrt.get_osfhandle(descriptor), *_range(start, length))

else:
    from fcntl import F_RDLCK, F_UNLCK, F_WRLCK, fcntl

    # Python has F_OFD_SETLK only if it was built with recent headers, and the two systems order `struct flock` apart.
    if sys.platform == "darwin":
        _F_OFD_SETLK = 90

        def _request(kind: int, start: int, length: int) -> bytes:
            return struct.pack("qq4xh2x", start, length, kind)

    else:
        _F_OFD_SETLK = 37
        _request = struct.Struct("hqq8x").pack

    def try_lock(descriptor: int, start: int, length: int, shared: bool) -> bool:
        try:
            fcntl(descriptor, _F_OFD_SETLK, _request(F_RDLCK if shared else F_WRLCK, start, length))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock(descriptor: int, start: int, length: int) -> None:
        fcntl(descriptor, _F_OFD_SETLK, _request(F_UNLCK, start, length))
