"""Which rows are dead: a bitmap in chunks, of which only those with a bit set are stored.

The rows that died last are listed as well, so that a reader who is a few deletions behind need not read every chunk.
"""

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.lmdb.snapshot import Change, Snapshot
from knnstore.storage.records.state import DEAD_PREFIX, LAST_DEAD_KEY, State, key_number, numbered

CHUNK_ROWS = 32_000  # with its checksum, a chunk fills one page
LAST_DEAD_ROWS = 128


def extended(alive: np.ndarray | None, rows: int) -> np.ndarray:
    """A new mask of `rows` rows, in which those that `alive` does not reach are alive."""
    if alive is None:
        return np.ones(rows, bool)
    return np.concatenate([alive[:rows], np.ones(max(rows - len(alive), 0), bool)])


def load_alive(snapshot: Snapshot, state: State, known: np.ndarray | None, known_dead: int) -> np.ndarray | None:
    """The mask of a commit, given that of an earlier one and its number of dead rows."""
    if state.dead == known_dead:
        return known
    last_dead, missed = _last_dead(snapshot), state.dead - known_dead
    if missed <= len(last_dead):
        alive = extended(known, state.rows)
        alive[last_dead[-missed:]] = False
        return alive
    alive = np.ones(state.rows, bool)
    for key, payload in snapshot.items(None, DEAD_PREFIX):
        chunk = alive[key_number(key) * CHUNK_ROWS :][:CHUNK_ROWS]
        chunk[:] = np.unpackbits(~np.frombuffer(payload, np.uint8), count=len(chunk), bitorder="little").view(bool)
    if state.rows - np.count_nonzero(alive) != state.dead:
        raise DamagedError(f"{snapshot.environment.data_path} is damaged: part of the list of deletions is missing")
    return alive


class Deletions:
    """The rows that one write marks dead. `alive` starts as the committed mask, which is never changed."""

    def __init__(self, alive: np.ndarray | None) -> None:
        self.alive = alive
        self._chunks: set[int] = set()
        self._last_dead: list[int] = []

    def mark(self, rows: np.ndarray, room: int) -> None:
        """`room` is the length to give the mask if it has to be copied."""
        if self.alive is None or not self._chunks or len(self.alive) <= rows.max():
            self.alive = extended(self.alive, room)
        self.alive[rows] = False
        self._chunks.update(np.unique(rows // CHUNK_ROWS).tolist())
        self._last_dead = (self._last_dead + rows[-LAST_DEAD_ROWS:].tolist())[-LAST_DEAD_ROWS:]

    def save(self, change: Change) -> None:
        if self.alive is None or not self._chunks:
            return
        for number in sorted(self._chunks):
            bits = np.packbits(~self.alive[number * CHUNK_ROWS :][:CHUNK_ROWS], bitorder="little")
            change.put(numbered(DEAD_PREFIX, number), bits.tobytes().ljust(CHUNK_ROWS // 8, b"\0"))
        last_dead = np.append(_last_dead(change), self._last_dead)[-LAST_DEAD_ROWS:]
        change.put(LAST_DEAD_KEY, last_dead.astype("<u4").tobytes())


def _last_dead(snapshot: Snapshot) -> np.ndarray:
    return np.frombuffer(snapshot.get(LAST_DEAD_KEY) or b"", "<u4")
