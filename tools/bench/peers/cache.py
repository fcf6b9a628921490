"""Built indexes on disk, each with notes on its build and its best search settings."""

import argparse
import functools
import json
import shutil
import time
from importlib.metadata import version
from pathlib import Path

from tools.bench import measure
from tools.bench.datasets import DataSet, add_set_arguments
from tools.bench.peers.ours import Knnstore
from tools.bench.peers.system import System
from tools.bench.peers.tuning import Setting, best_setting

# A build's time is marked as disturbed if other processes used more than this share of its own processor time.
QUIET_SHARE = 0.08


class Entry:
    """One system's place under FOLDER/indexes."""

    def __init__(self, folder: Path, data: DataSet, system_type: type[System]) -> None:
        self.place = folder.resolve() / "indexes" / data.name / system_type.name
        self.data, self.system_type = data, system_type
        self._notes_file = self.place / "notes.json"
        self.notes = json.loads(self._notes_file.read_text()) if self._notes_file.exists() else {}

    @property
    def is_built(self) -> bool:
        return self.notes.get("version") == version(self.system_type.package)

    def build(self, keep: bool = True) -> None:
        """Build and time the index. Without `keep`, only the time replaces that of the cached index."""
        files = self.place / ("files" if keep else "retimed")
        if keep:
            self._notes_file.unlink(missing_ok=True)
            self.notes = {"version": version(self.system_type.package), "settings": {}}
        shutil.rmtree(files, ignore_errors=True)
        files.mkdir(parents=True)
        system = self.system_type(self.data, files)
        system.warm_up()
        own, others = time.process_time(), measure.others_cpu_seconds()
        elapsed = measure.seconds(system.build)
        own, others = time.process_time() - own, measure.others_cpu_seconds() - others
        disturbed = others > QUIET_SHARE * own + 0.2
        self.notes["build"] = {"seconds": elapsed, "cpu_seconds": own, "disturbed": disturbed}
        if keep:
            system.save()
            self.notes["bytes"] = measure.folder_bytes(files)
        else:
            shutil.rmtree(files)
        self._save_notes()

    @functools.cached_property
    def system(self) -> System:
        system = self.system_type(self.data, self.place / "files")
        system.open()
        return system

    def setting(self, data: DataSet, goal: float, label: str = "") -> Setting | None:
        """The best setting for `goal` at the k of `data`, searched for only once. None if it is out of reach."""
        known, key = self.notes["settings"], f"{label}{data.truth.shape[1]}@{goal}"
        if key not in known:
            system = self.system
            with measure.cores(1):
                known[key] = best_setting(system, data, goal)
            self._save_notes()
        return known[key] and Setting(*known[key])

    def _save_notes(self) -> None:
        unfinished = self._notes_file.with_suffix(".part")
        unfinished.write_text(json.dumps(self.notes, indent=1))
        unfinished.replace(self._notes_file)


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of a tool that works on one set's `default_store`."""
    add_set_arguments(parser)
    parser.add_argument("--reuse", action="store_true", help="search the store of the last run")


def default_store(folder: Path, data: DataSet, reuse: bool) -> Path:
    """The path of a knnstore store of `data` at default settings; with `reuse`, that of the last run if any."""
    entry = Entry(folder, data, Knnstore)
    if not (reuse and entry.is_built):
        entry.build()
    return entry.place / "files" / "index"
