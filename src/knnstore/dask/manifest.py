"""The manifest: a JSON file that names the shards. Replacing it is the commit point of an append."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from knnstore.errors import DamagedError, StorageError, StoreNotFoundError
from knnstore.files import disk
from knnstore.files.drafts import draft
from knnstore.files.locks import FileLock
from knnstore.values.kinds import Kind, kind_class
from knnstore.values.metrics import DEFAULT_METRIC

# Format 2 added `columns` and `sparse`.
FORMAT = 2


class ShardError(StorageError):
    """A shard is missing, out of reach, or not in the state that the manifest records."""


@dataclass
class Shard:
    """Where one shard lives. It has no folder or host until an append gives it rows."""

    folder: str | None = None
    host: str | None = None
    rows: int = 0


@dataclass
class Manifest:
    """What has been committed. A point's ID is its row number, so IDs from `count` up are uncommitted."""

    folder: str
    settings: dict[str, Any]
    shards: list[Shard]
    # Appends begun so far, failed ones included.
    attempts: int = 0
    # As in `Store.info()`. The width is None until the first piece has shown what the points are like.
    targets: str | None = None
    target_width: int | None = None
    # The names of the vectors' columns in the first append that had any.
    columns: list[str] | None = None
    sparse: bool = False

    @property
    def kind(self) -> Kind:
        """Until the first append, dense vectors may yet turn out to be sparse."""
        metric, dim, dtype = (self.settings.get(name) for name in ("metric", "dim", "dtype"))
        return kind_class(metric, self.sparse)(metric or DEFAULT_METRIC, dim, np.dtype(dtype))

    @property
    def count(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def filled_shards(self) -> list[Shard]:
        return [shard for shard in self.shards if shard.rows]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            version = fields.pop("format")
            if version not in range(1, FORMAT + 1):
                raise StorageError(f"{path} is a manifest of format {version}; this knnstore reads up to {FORMAT}")
            return cls(**fields | {"shards": [Shard(**shard) for shard in fields["shards"]]})
        except FileNotFoundError:
            raise StoreNotFoundError(f"there is no manifest at {path}") from None
        except (ValueError, KeyError, TypeError, AttributeError, IsADirectoryError) as error:
            raise DamagedError(f"{path} is not the manifest of a sharded store: {error}") from error

    def write(self, path: Path) -> None:
        """Replace the file atomically and durably. The caller holds `writer_lock`."""
        with disk.reported(path), draft(path) as file:
            file.write_text(json.dumps({"format": FORMAT} | asdict(self), indent=1))


def writer_lock(path: Path, timeout: float | None) -> FileLock:
    """Keep other threads and processes from appending through the manifest at `path`."""
    with disk.reported(path):
        return FileLock(f"{path}.lock", timeout)
