"""The only code that knows LMDB and files. docs/format.md describes the bytes, docs/durability.md the promises."""

from knnstore.storage.fields import Selection
from knnstore.storage.folder import Folder
from knnstore.storage.generation import Generation, IndexDraft
from knnstore.storage.reading import Reading
from knnstore.storage.records import Records
from knnstore.storage.state import Settings
from knnstore.storage.writer import Writer

__all__ = ["Folder", "Generation", "IndexDraft", "Reading", "Records", "Selection", "Settings", "Writer"]
