"""One commit of the index, read into the form that searches and upkeep need."""

from typing import Any

import numpy as np

from knnstore.index.boxes import BoxEngine, Boxes
from knnstore.index.calibration import Calibration
from knnstore.index.family import ApproximateEngine, Contents, Family, Part
from knnstore.index.header import Header, read_entry
from knnstore.index.hyperplane.engine import HyperplaneEngine
from knnstore.index.hyperplane.model import Hyperplanes
from knnstore.index.hyperplane.signatures import Signatures
from knnstore.index.voronoi.engine import VoronoiEngine
from knnstore.index.voronoi.model import Voronoi
from knnstore.storage import View

CALIBRATION_KEY = b"calibration"
_PARTS: dict[str, Any] = {part.name: part for part in (Hyperplanes, Voronoi, Signatures, Boxes)}


def part_key(name: str) -> bytes:
    return name.encode()


def summary_key(name: str) -> bytes:
    return f"{name} summary".encode()


def read_parts(view: View, header: Header) -> dict[str, Any]:
    return {name: _PARTS[name].from_fields(read_entry(view, part_key(name))) for name in header.parts if name in _PARTS}


def read_log(view: View, part: Part) -> np.ndarray:
    payloads = [payload for _, payload in view.index_items("log", part_key(part.name))]
    return np.frombuffer(b"".join(payloads), part.record_dtype).reshape(-1, part.record_width)


def read_contents(view: View, part: Part) -> Contents:
    return Contents(read_entry(view, summary_key(part.name)), read_log(view, part))


class Opened:
    """Its engines hold addresses in LMDB's map: use them only in a view with the same `index_stamp`."""

    def __init__(self, view: View, header: Header, parts: dict[str, Any] | None = None) -> None:
        self.header, self.parts = header, parts or read_parts(view, header)
        self.own_family: Family = self.parts[header.parts[0]]
        self.calibration = Calibration(**read_entry(view, CALIBRATION_KEY)) if header.calibrated else None
        self.sketches: VoronoiEngine | None = None
        self.boxes: BoxEngine | None = None
        if boxes := self.parts.get(Boxes.name):  # the voronoi buckets then serve only those who ask for codes
            self.boxes = BoxEngine(view, boxes, read_contents(view, boxes), header.indexed)
        elif voronoi := self.parts.get(Voronoi.name):
            self.sketches = VoronoiEngine(view, voronoi, read_contents(view, voronoi), header)
        self.approximate: ApproximateEngine | None = self.sketches
        if (signatures := self.parts.get(Signatures.name)) and self.sketches is not None:
            planes = self.parts[Hyperplanes.name]
            hashed, signed = read_contents(view, planes), read_contents(view, signatures)
            self.approximate = HyperplaneEngine(view, planes, hashed, signatures, signed, header.indexed, self.sketches)
