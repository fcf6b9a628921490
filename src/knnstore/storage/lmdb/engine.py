"""LMDB itself, which only writes. Its caller keeps other commits and forks away, so it needs no locks of its own."""

import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb

from knnstore.errors import StorageError
from knnstore.files import disk, forks
from knnstore.storage.lmdb import pages

# How far past the file's end LMDB may write. It is address space only, but Windows makes the file that long.
ROOM_BYTES = 0 if sys.platform == "win32" else 1 << 32
STEP_BYTES = 1 << 16
MOST_TABLES = 16
# Opening LMDB costs a quarter of a small commit, and keeping it open two descriptors.
MOST_IDLE_HANDLES = 4
_LOCK_FILE_BYTES = 4096
_READER = struct.Struct("=QI")  # commit, process

_idle: dict[disk.Identity, tuple[Any, bool]] = {}
# py-lmdb opens a file once in a process, and the traceback of an ill-timed Ctrl-C can keep a handle from closing.
_last_opened: "weakref.WeakValueDictionary[disk.Identity, Any]" = weakref.WeakValueDictionary()
_idle_lock = threading.RLock()
forks.guard(_idle_lock)


class NewTree:
    """What a `Tree` is to a commit, this is to LMDB's write transaction."""

    def __init__(self, handle: Any, transaction: Any) -> None:
        self._handle, self.transaction, self.commit = handle, transaction, transaction.id()
        self._tables: dict[str | None, Any] = {None: None}

    def table(self, name: str | None, create: bool = False) -> Any:
        if name is not None and name not in self._tables:
            self._tables[name] = self._handle.open_db(name.encode(), self.transaction, create=create)
        return self._tables[name]

    def value(self, key: bytes, table: str | None) -> bytes | None:
        return self.transaction.get(key, db=self.table(table))

    def entries(self, start: bytes, prefix: bytes, table: str | None) -> Iterator[tuple[bytes, bytes]]:
        cursor = self.transaction.cursor(self.table(table))
        if cursor.set_range(start) if start else cursor.first():
            for key, value in cursor:
                if not key.startswith(prefix):
                    return
                yield key, value


def create(folder: str) -> None:
    _open(folder, 0, durable=False, lock=False).close()


def write(file: disk.Descriptor, durable: bool, oldest_read: int | None, edit: Callable[[NewTree], None]) -> None:
    """Run `edit`, from the start again if the map must grow. The pages of commits from `oldest_read` on are kept."""
    room, has_grown = ROOM_BYTES, False
    while True:
        try:
            with _handle(file, durable, oldest_read, room) as handle:
                transaction = handle.begin(write=True)
                try:
                    edit(NewTree(handle, transaction))
                finally:
                    transaction.abort()
            break
        except (lmdb.MapFullError, lmdb.MapResizedError):
            room = max(2 * room, _whole_steps(file.size // 4), STEP_BYTES)
            has_grown = True
        except lmdb.MemoryError:
            if has_grown or room <= STEP_BYTES:
                raise
            room //= 256  # address space is scarce
    if sys.platform == "win32" and has_grown:
        _give_back_room(file)


def let_go(identity: disk.Identity) -> None:
    with _idle_lock:
        if idle := _idle.pop(identity, None):
            idle[0].close()


@contextmanager
def _handle(file: disk.Descriptor, durable: bool, oldest_read: int | None, room: int) -> Iterator[Any]:
    with _idle_lock:
        handle, was_durable = _idle.pop(file.identity, (None, None))
    with ExitStack() as cleanup:
        if handle is not None and oldest_read is None and was_durable == durable:
            cleanup.callback(handle.close)
        else:
            if (earlier := _last_opened.get(file.identity)) is not None:
                earlier.close()
            lock_path = Path(file.path).with_name("lock.mdb")
            _remove(lock_path)  # a killed writer's, or an earlier release's
            if oldest_read is not None:
                cleanup.callback(_remove_if_possible, lock_path)
                # Real blocks, since LMDB maps it, and touching a hole on a full disk raises SIGBUS.
                lock_path.write_bytes(bytes(_LOCK_FILE_BYTES))
            handle = _open(str(lock_path.parent), file.size + room, durable, lock=oldest_read is not None)
            _last_opened[file.identity] = handle
            cleanup.callback(handle.close)
            disk.require_in_place(file.path, file.identity)
            if oldest_read is not None:
                _enter_reader(handle, cleanup.enter_context(handle.begin()), lock_path, oldest_read)
        yield handle
        if oldest_read is None and sys.platform != "win32":  # there, its map would keep the file from being trimmed
            with _idle_lock:
                cleanup.pop_all()
                _idle[file.identity] = handle, durable
                if len(_idle) > MOST_IDLE_HANDLES:
                    let_go(next(iter(_idle)))


def _open(folder: str, map_bytes: int, durable: bool, lock: bool) -> Any:
    return lmdb.open(
        folder,
        map_size=max(map_bytes, 1),
        lib_version=0,
        writemap=False,
        sync=durable,
        create=False,
        lock=lock,
        readahead=False,
        mode=0o777,
        max_readers=1,
        max_dbs=MOST_TABLES,
        max_spare_txns=0,
    )


def _remove(lock_path: Path) -> None:
    disk.when_unshared(lambda: lock_path.unlink(missing_ok=True))


def _remove_if_possible(lock_path: Path) -> None:
    with suppress(OSError):  # raising would tell the caller that the commit had failed
        _remove(lock_path)


def _enter_reader(handle: Any, reader: Any, lock_path: Path, commit: int) -> None:
    """Tell LMDB that a commit is being read. It has no call for that, so alter the entry of a reader of our own."""
    with open(lock_path, "r+b") as table:
        table.seek(table.read().rindex(_READER.pack(reader.id(), os.getpid())))
        table.write(_READER.pack(commit, os.getpid()))
    if handle.readers().split()[-1] != str(commit):
        raise StorageError(f"cannot keep a commit for its readers: {lock_path} has an unknown layout")


def _give_back_room(file: disk.Descriptor) -> None:
    with suppress(OSError):  # a reader has mapped it meanwhile
        if metas := pages.read_metas(file.path):
            used = metas[1].used_bytes
            os.ftruncate(file.number, min(file.size, used + _whole_steps(used // 32)))


def _whole_steps(size: int) -> int:
    return size // STEP_BYTES * STEP_BYTES


def _close_inherited() -> None:
    for identity in list(_idle):
        let_go(identity)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
