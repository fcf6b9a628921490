"""Which rows are dead: a bitmap in chunks, of which only those with a bit set are stored."""

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.snapshot import Change, Snapshot
from knnstore.storage.state import DEAD_PREFIX, State, key_number, numbered

CHUNK_ROWS = 32_000  # with its checksum, a chunk fills one page


def load_alive(snapshot: Snapshot, state: State) -> np.ndarray | None:
    if not state.dead:
        return None
    alive = np.ones(state.rows, bool)
    for key, payload in snapshot.items(None, DEAD_PREFIX):
        chunk = alive[key_number(key) * CHUNK_ROWS :][:CHUNK_ROWS]
        chunk[:] = np.unpackbits(~np.frombuffer(payload, np.uint8), count=len(chunk), bitorder="little").view(bool)
    if state.rows - np.count_nonzero(alive) != state.dead:
        raise DamagedError(f"{snapshot.environment.data_path} is damaged: part of the list of deletions is missing")
    return alive


def save_chunks(change: Change, alive: np.ndarray, chunks: set[int]) -> None:
    for number in sorted(chunks):
        bits = np.packbits(~alive[number * CHUNK_ROWS :][:CHUNK_ROWS], bitorder="little")
        change.put(numbered(DEAD_PREFIX, number), bits.tobytes().ljust(CHUNK_ROWS // 8, b"\0"))
