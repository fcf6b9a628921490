"""The index's record of itself: its version, what it covers, and when it last learned."""

from dataclasses import asdict, dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from knnstore.errors import DamagedError, InputError
from knnstore.index import codec
from knnstore.storage import View
from knnstore.values.arguments import checked_integer

VERSION = 5
HASHES = ("voronoi", "hyperplane")
MOST_TABLES = 1024
MOST_BITS = 64
HEADER_KEY = b"progress"


@dataclass(frozen=True)
class Header:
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
    long_rows: list[int] = field(default_factory=list)  # outside the sphere of `dot`; every search measures them
    text: list[Any] | None = None  # the recipe of the posting lists, if there are any
    text_log_bytes: int = 0  # apart from `log_bytes`, since they cost a vector search nothing

    def packed(self) -> bytes:
        return codec.pack({"version": VERSION, **asdict(self)})


_header_by_stamp: WeakKeyDictionary[Any, Header] = WeakKeyDictionary()  # every write asks for it


class UnusableIndexError(DamagedError):
    def __init__(self, state: str, reason: str) -> None:
        super().__init__(reason)
        self.state = state


def read_header(view: View) -> Header | None:
    """None if the store has no index yet."""
    if view.index_problem is not None:
        raise UnusableIndexError("damaged", view.index_problem)
    if view.index_stamp is None:
        return None
    if (known := _header_by_stamp.get(view.index_stamp)) is not None:
        return known
    try:
        fields = read_entry(view, HEADER_KEY)
    except DamagedError as error:
        raise UnusableIndexError("damaged", str(error)) from None
    if (version := fields.pop("version", None)) != VERSION:
        raise UnusableIndexError("outdated", f"the index has version {version}, and this release uses {VERSION}")
    header = _header_by_stamp[view.index_stamp] = Header(**fields)
    return header


def read_entry(view: View, key: bytes) -> dict[str, Any]:
    payload = view.index_get("head", key)
    if payload is None:
        raise DamagedError(f"the index has lost its entry {key.decode()!r}")
    return codec.unpack(payload)


def describe(view: View) -> dict[str, Any]:
    settings = view.records.settings
    description = {
        "hash": settings.hash,
        "tables": settings.tables or 1,
        "bits": settings.bits,
        "seed": settings.seed,
        "state": "young",
        "buckets": int(view.records.live > 0),
        "indexed": 0,
        "sketch_dim": None,
        "calibrated": False,
    }
    try:
        header = read_header(view)
    except UnusableIndexError as error:
        return description | {"state": error.state}
    if header is None or not header.parts:
        return description
    known = {name: getattr(header, name) for name in description if hasattr(header, name)}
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
    tables = None if tables is None else checked_integer(tables, "tables", most=MOST_TABLES)
    bits = None if bits is None else checked_integer(bits, "bits", most=MOST_BITS)
    return hash, tables, bits, 0 if seed is None else checked_integer(seed, "seed", 0, 2**63 - 1)
