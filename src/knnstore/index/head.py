"""The index's record of itself: its version, what it covers, and when it last learned."""

import numbers
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from knnstore.errors import DamagedError, InputError
from knnstore.index import codec

if TYPE_CHECKING:
    from knnstore.storage import Reading

VERSION = 1
HASHES = ("voronoi", "hyperplane")
MOST_TABLES = 1024
MOST_BITS = 64
PROGRESS_KEY = b"progress"


@dataclass(frozen=True)
class Progress:
    """Rows below `indexed` are in blocks or in the log. The rest, the tail, are scanned flat.

    `changes` are rows ever added plus rows deleted.
    """

    model: bytes  # names what was learned; a reader keeps that for as long as the name stays
    parts: list[str]  # the user's own hash family first
    learned_live: int
    learned_rows: int
    tables: int
    bits: int | None
    sketch_dim: int | None
    buckets: int = 0
    indexed: int = 0
    log_bytes: int = 0
    merged_changes: int = 0
    calibrated_changes: int = 0
    calibrated: bool = False
    drifted_from: int = 0  # the first of the latest rows that needed centres of their own

    def packed(self) -> bytes:
        return codec.pack({"version": VERSION, **asdict(self)})


_progress_by_stamp: WeakKeyDictionary[Any, Progress] = WeakKeyDictionary()  # every write asks for it


class UnusableIndexError(DamagedError):
    def __init__(self, state: str, reason: str) -> None:
        super().__init__(reason)
        self.state = state


def read_progress(reading: "Reading") -> Progress | None:
    """None if the store has no index yet."""
    if reading.index_problem is not None:
        raise UnusableIndexError("damaged", reading.index_problem)
    if reading.index_stamp is None:
        return None
    if (known := _progress_by_stamp.get(reading.index_stamp)) is not None:
        return known
    try:
        fields = read_entry(reading, PROGRESS_KEY)
    except DamagedError as error:
        raise UnusableIndexError("damaged", str(error)) from None
    if (version := fields.pop("version", None)) != VERSION:
        raise UnusableIndexError("outdated", f"the index has version {version}, and this release uses {VERSION}")
    progress = _progress_by_stamp[reading.index_stamp] = Progress(**fields)
    return progress


def read_entry(reading: "Reading", key: bytes) -> dict[str, Any]:
    payload = reading.index_get("head", key)
    if payload is None:
        raise DamagedError(f"the index has lost its entry {key.decode()!r}")
    return codec.unpack(payload)


def describe(reading: "Reading") -> dict[str, Any]:
    settings = reading.records.settings
    description = {
        "hash": settings.hash,
        "tables": settings.tables or 1,
        "bits": settings.bits,
        "seed": settings.seed,
        "state": "young",
        "buckets": int(reading.records.live > 0),
        "indexed": 0,
        "sketch_dim": None,
        "calibrated": False,
    }
    try:
        progress = read_progress(reading)
    except UnusableIndexError as error:
        return description | {"state": error.state}
    if progress is None or not progress.parts:
        return description
    known = {name: getattr(progress, name) for name in description if hasattr(progress, name)}
    return description | known | {"state": "ready"}


def checked_settings(hash: Any, tables: Any, bits: Any, seed: Any) -> tuple[str, int | None, int | None, int]:
    """Fill in the defaults. `tables` or `bits` alone selects hyperplanes."""
    shaped = tables is not None or bits is not None
    if hash is None:
        hash = "hyperplane" if shaped else "voronoi"
    if not isinstance(hash, str) or hash not in HASHES:
        raise InputError(f"unknown hash family {hash!r}; choose one of {', '.join(HASHES)}")
    if hash == "voronoi" and shaped:
        raise InputError('tables and bits belong to hash="hyperplane"; a voronoi store chooses its own buckets')
    seed = _whole_number("seed", seed, 0, 2**63 - 1) or 0
    return hash, _whole_number("tables", tables, 1, MOST_TABLES), _whole_number("bits", bits, 1, MOST_BITS), seed


def _whole_number(name: str, value: Any, least: int, most: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)
