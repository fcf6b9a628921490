"""One commit of the index, read into the form that searches and upkeep need."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from knnstore.index.calibration import Calibration
from knnstore.index.family import Contents, Engine, Family, Part
from knnstore.index.head import Progress, read_entry
from knnstore.index.hyperplane import Hyperplanes
from knnstore.index.hyperplane_engine import HyperplaneEngine
from knnstore.index.signatures import Signatures
from knnstore.index.voronoi import Voronoi
from knnstore.index.voronoi_engine import VoronoiEngine

if TYPE_CHECKING:
    from knnstore.storage import Reading

CALIBRATION_KEY = b"calibration"
_PARTS: dict[str, Any] = {part.name: part for part in (Hyperplanes, Voronoi, Signatures)}


def part_key(name: str) -> bytes:
    return name.encode()


def summary_key(name: str) -> bytes:
    return f"{name} summary".encode()


def read_parts(reading: "Reading", progress: Progress) -> dict[str, Any]:
    return {name: _PARTS[name].from_fields(read_entry(reading, part_key(name))) for name in progress.parts}


def read_log(reading: "Reading", part: Part) -> np.ndarray:
    payloads = [payload for _, payload in reading.index_items("log", part_key(part.name))]
    return np.frombuffer(b"".join(payloads), part.record_dtype).reshape(-1, part.record_width)


def read_contents(reading: "Reading", part: Part) -> Contents:
    return Contents(read_entry(reading, summary_key(part.name)), read_log(reading, part))


class Opened:
    """Its engines hold addresses in LMDB's map: use them only in a reading with the same `index_stamp`."""

    def __init__(self, reading: "Reading", progress: Progress, parts: dict[str, Any] | None = None) -> None:
        self.progress, self.parts = progress, parts or read_parts(reading, progress)
        self.own_family: Family = self.parts[progress.parts[0]]
        self.calibration = Calibration(**read_entry(reading, CALIBRATION_KEY)) if progress.calibrated else None
        self.sketches: VoronoiEngine | None = None
        if voronoi := self.parts.get(Voronoi.name):
            gaps = self.calibration.familiar_gaps if self.calibration else (0.0, math.inf, math.inf)
            self.sketches = VoronoiEngine(reading, voronoi, read_contents(reading, voronoi), progress.indexed, gaps)
        self.approximate: Engine | None = self.sketches
        if (signatures := self.parts.get(Signatures.name)) and self.sketches is not None:
            planes = self.parts[Hyperplanes.name]
            hashed, signed = read_contents(reading, planes), read_contents(reading, signatures)
            self.approximate = HyperplaneEngine(
                reading, planes, hashed, signatures, signed, progress.indexed, self.sketches
            )
