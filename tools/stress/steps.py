"""Hooks on every write, sync and commit of the storage layer, and a model of what a power cut would leave."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from knnstore.files import disk
from knnstore.storage.lmdb.snapshot import Change

PAGE_BYTES = 4096
STEPS = (
    (disk, "write_at"),
    (disk, "sync_file"),
    (disk, "sync_folder"),
    (disk, "rename"),
    (disk, "remove_folder"),
    (Change, "commit"),
)

Hook = Callable[[str, Callable, tuple], None]


@contextmanager
def hooked(hook: Hook) -> Iterator[None]:
    """Call `hook(name, step, arguments)` in place of each step."""

    def replacement(name, step):
        return lambda *arguments: hook(name, step, arguments)

    with ExitStack() as stack:
        for owner, name in STEPS:
            stack.enter_context(mock.patch.object(owner, name, replacement(name, getattr(owner, name))))
        yield


class Fault:
    """A hook that spoils step number `at`: with a full disk instead of it, or with Ctrl-C just after it."""

    def __init__(self, at: int, interrupt: bool) -> None:
        self.at, self.interrupt, self.steps = at, interrupt, 0

    def __call__(self, name: str, step: Callable, arguments: tuple) -> None:
        self.steps += 1
        if self.steps - 1 != self.at:
            step(*arguments)
        elif self.interrupt:
            step(*arguments)
            raise KeyboardInterrupt
        elif name != "remove_folder":  # which reports no failure
            if name == "write_at":
                descriptor, data, offset = arguments
                step(descriptor, data[: len(data) // 2], offset)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Platter:
    """What the disk is sure to hold of a folder tree: each file and each listing as of its last sync."""

    def __init__(self, root: Path) -> None:
        # Descriptors keep inode numbers from being reused, and let a removed file be read.
        self._descriptors: dict[int, int] = {}
        self._synced: dict[int, bytes | dict[str, int]] = {}
        self._root = self._watch(os.open(root, os.O_RDONLY))
        self._sync_tree(self._root)

    def close(self) -> None:
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def note(self, name: str, arguments: tuple) -> None:
        """Take account of a step that has just been done."""
        subject = arguments[0]
        if name == "sync_file":
            self._sync(self._watch(os.dup(subject)))
        elif name == "sync_folder":
            self._sync(self._watch(os.open(subject, os.O_RDONLY)))
        elif name == "commit" and subject.environment.durable:
            self._sync(self._watch(os.open(subject.environment.data_path, os.O_RDONLY)))

    def write_image(self, target: Path, survival: float, rng: np.random.Generator, inode: int | None = None) -> None:
        """The tree after a power cut in which each unsynced page, length and listing survives with some chance."""
        inode = self._root if inode is None else inode
        latest = self._read(inode)
        synced = self._synced.get(inode, type(latest)())
        chosen = latest if rng.random() < survival else synced
        if isinstance(chosen, dict):
            target.mkdir()
            for name, child in chosen.items():
                self.write_image(target / name, survival, rng, child)
            return
        pages = [
            (latest if rng.random() < survival else synced)[start : start + PAGE_BYTES].ljust(PAGE_BYTES, b"\0")
            for start in range(0, len(chosen), PAGE_BYTES)
        ]
        target.write_bytes(b"".join(pages)[: len(chosen)])

    def _watch(self, descriptor: int) -> int:
        inode = os.fstat(descriptor).st_ino
        if self._descriptors.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def _read(self, inode: int) -> bytes | dict[str, int]:
        descriptor = self._descriptors[inode]
        if not os.path.isdir(descriptor):
            return os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        names = sorted(os.listdir(descriptor))
        return {name: self._watch(os.open(name, os.O_RDONLY, dir_fd=descriptor)) for name in names}

    def _sync(self, inode: int) -> None:
        self._synced[inode] = self._read(inode)

    def _sync_tree(self, inode: int) -> None:
        self._sync(inode)
        if isinstance(listing := self._synced[inode], dict):
            for child in listing.values():
                self._sync_tree(child)
