"""The only code that knows LMDB and files. docs/format.md describes the bytes, docs/durability.md the promises."""

from knnstore.storage.columns import Selection
from knnstore.storage.folder import Folder
from knnstore.storage.generation import Generation, IndexDraft
from knnstore.storage.records.records import Records
from knnstore.storage.records.state import Settings
from knnstore.storage.view import View
from knnstore.storage.writer import Writer

__all__ = ["Folder", "Generation", "IndexDraft", "Records", "Selection", "Settings", "View", "Writer"]
