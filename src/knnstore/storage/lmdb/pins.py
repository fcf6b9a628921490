"""How readers and writers share a data file: by locks on bytes far past its end.

    one byte          is held by whoever commits
    a range a commit  is held by its writer until the commit is durable. Then each reader shares a byte of it: a pin

LMDB's own table of readers goes by process IDs, which containers repeat; it needs permission to write; and on macOS it
stays locked when its holder is killed.
"""

import itertools
from bisect import bisect_left
from typing import Self

from knnstore.files import disk
from knnstore.files.byte_locks import try_lock, unlock
from knnstore.files.locks import wait_until

COMMITS_START = 1 << 62
BYTES_PER_COMMIT = 1 << 21
MOST_COMMITS = 1 << 40

# The readers of one process share a descriptor, on which locks of the same byte would merge. So each takes a seat.
free_seats: list[int] = []
new_seats = itertools.count()


def first_byte(commit: int) -> int:
    return COMMITS_START + commit % MOST_COMMITS * BYTES_PER_COMMIT  # a damaged number may be anything


def is_being_written(descriptor: int, commit: int) -> bool:
    last_byte = first_byte(commit) + BYTES_PER_COMMIT - 1  # no reader's seat
    if not try_lock(descriptor, last_byte, 1, True):
        return True
    unlock(descriptor, last_byte, 1)
    return False


class Claims:
    """The locks of one commit or one verification, on a descriptor of their own. They end with the `with` block."""

    def __init__(self, data_path: str, writing: bool, timeout: float | None = None) -> None:
        self.file = disk.Descriptor(data_path, writing)
        self._shared, self._timeout = not writing, timeout
        self._held: list[tuple[int, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Closing is not enough: a subprocess that is starting has a copy of the descriptor.
        while self._held:
            unlock(self.file.number, *self._held.pop())
        self.file.close()

    def stop_other_commits(self) -> None:
        self._take(COMMITS_START - 1, 1)

    def hide(self, commit: int) -> None:
        """LMDB shows a commit's number before the commit is whole and synced."""
        self._take(first_byte(commit), BYTES_PER_COMMIT)

    def pin_every_commit(self) -> None:
        self._take(first_byte(0), 1)

    def oldest_pinned(self, before: int) -> int | None:
        if before <= 0 or not self._is_any_pinned(before - 1):
            return None
        return bisect_left(range(before - 1), True, key=self._is_any_pinned)

    def _is_any_pinned(self, up_to: int) -> bool:
        length = first_byte(up_to) + BYTES_PER_COMMIT - COMMITS_START
        self._held.append((COMMITS_START, length))
        if is_free := try_lock(self.file.number, COMMITS_START, length, False):
            unlock(self.file.number, COMMITS_START, length)
        self._held.pop()
        return not is_free

    def _take(self, start: int, length: int) -> None:
        self._held.append((start, length))
        wait_until(lambda: try_lock(self.file.number, start, length, self._shared), self.file.path, self._timeout)
