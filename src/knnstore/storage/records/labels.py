"""The text labels of a generation. Rows hold a label's number, which never changes."""

import threading

import numpy as np

from knnstore.errors import DamagedError
from knnstore.storage.lmdb.snapshot import Snapshot
from knnstore.storage.records.state import LABEL_PREFIX, key_number, numbered


class Labels:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._names = np.empty(0, object)
        self._lock = threading.Lock()

    def load(self, snapshot: Snapshot, count: int) -> np.ndarray:
        """The first `count` labels, as an object array."""
        with self._lock:
            if count > len(self._names):
                self._names = np.concatenate([self._names, np.empty(count, object)])
            if count > len(self.numbers):
                for key, payload in snapshot.items(None, LABEL_PREFIX, numbered(b"", len(self.numbers))):
                    if key_number(key) != len(self.numbers) or len(self.numbers) == count:
                        break
                    name = self._names[len(self.numbers)] = payload.decode()
                    self.numbers[name] = len(self.numbers)
            if count > len(self.numbers):
                raise DamagedError(f"{snapshot.environment.data_path} is damaged: label {len(self.numbers)} is missing")
            return self._names[:count]
