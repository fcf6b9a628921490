"""Users' files and DataFrames, into a store and out of it."""

from knnstore.tables.add import Added, add_table
from knnstore.tables.exports import export
from knnstore.tables.query import encode_table, predict_table
from knnstore.tables.schema.columns import Feature, Schema, schema_of
from knnstore.tables.schema.target import infer_task
from knnstore.tables.table import Reading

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
