"""Users' files and DataFrames, into a store and out of it."""

from knnstore.tables.add import Added, Progress, add_table
from knnstore.tables.evaluation import Evaluation, evaluate_table
from knnstore.tables.exports import EXPORT_FORMATS, export, point_records
from knnstore.tables.places import StoredColumns
from knnstore.tables.query import Queries, encode_table, open_queries, parse_ids, predict_table
from knnstore.tables.readers import READ_FORMATS
from knnstore.tables.schema.columns import Feature, Schema, schema_of
from knnstore.tables.schema.target import infer_task
from knnstore.tables.table import Reading
from knnstore.tables.where import parse_where

__all__ = [
    "EXPORT_FORMATS",
    "READ_FORMATS",
    "Added",
    "Evaluation",
    "Feature",
    "Progress",
    "Queries",
    "Reading",
    "Schema",
    "StoredColumns",
    "add_table",
    "encode_table",
    "evaluate_table",
    "export",
    "infer_task",
    "open_queries",
    "parse_ids",
    "parse_where",
    "point_records",
    "predict_table",
    "schema_of",
]
