"""One commit of the index, read into the form that searches and upkeep need."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from knnstore.index.calibration import Calibration
from knnstore.index.family import Engine, Family
from knnstore.index.head import Progress, read_part
from knnstore.index.hyperplane import Hyperplanes
from knnstore.index.hyperplane_engine import HyperplaneEngine
from knnstore.index.voronoi import Voronoi
from knnstore.index.voronoi_engine import VoronoiEngine

if TYPE_CHECKING:
    from knnstore.storage import Reading

CALIBRATION_KEY = b"calibration"
_FAMILIES: dict[str, Any] = {family.name: family for family in (Hyperplanes, Voronoi)}


def family_key(name: str) -> bytes:
    return name.encode()


def summary_key(name: str) -> bytes:
    return f"{name} summary".encode()


def read_families(reading: "Reading", progress: Progress) -> dict[str, Any]:
    return {name: _FAMILIES[name].from_fields(read_part(reading, family_key(name))) for name in progress.families}


def read_log(reading: "Reading", family: Family) -> np.ndarray:
    payloads = [payload for _, payload in reading.index_items("log", family_key(family.name))]
    return np.frombuffer(b"".join(payloads), family.record_dtype).reshape(-1, family.record_width)


class Opened:
    """Its engines hold addresses in LMDB's map: use them only in a reading with the same `index_stamp`."""

    def __init__(self, reading: "Reading", progress: Progress, families: dict[str, Any] | None = None) -> None:
        self.progress, self.families = progress, families or read_families(reading, progress)
        self.calibration = Calibration.from_fields(read_part(reading, CALIBRATION_KEY)) if progress.calibrated else None
        self.sketches: VoronoiEngine | None = None

        def parts(name: str) -> tuple[Any, ...]:
            family = self.families[name]
            return reading, family, read_part(reading, summary_key(name)), read_log(reading, family), progress.indexed

        if "voronoi" in self.families:
            familiar_gap = self.calibration.familiar_gap if self.calibration else math.inf
            self.sketches = VoronoiEngine(*parts("voronoi"), familiar_gap)
        self.approximate: Engine | None = self.sketches
        if "hyperplane" in self.families and self.sketches is not None:
            self.approximate = HyperplaneEngine(*parts("hyperplane"), self.sketches)

    @cached_property
    def own_family(self) -> Family:
        """The one whose codes the user sees."""
        return self.families[self.progress.families[0]]
