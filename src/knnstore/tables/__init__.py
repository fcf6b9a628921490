"""Users' files and DataFrames, into a store and out of it."""

from knnstore.tables.adding import Added, add_table
from knnstore.tables.exports import export
from knnstore.tables.queries import encode_table, predict_table
from knnstore.tables.schema import Feature, Schema, schema_of
from knnstore.tables.table import Reading
from knnstore.tables.tasks import infer_task

__all__ = [
    "Added",
    "Feature",
    "Reading",
    "Schema",
    "add_table",
    "encode_table",
    "export",
    "infer_task",
    "predict_table",
    "schema_of",
]
