"""Users' files and DataFrames, into a store and out of it."""

from knnstore.tables.add import Added, add_table
from knnstore.tables.assignments import parse_assignments
from knnstore.tables.evaluation import Assessment, Evaluation, assess_table, evaluate_table
from knnstore.tables.exports import EXPORT_FORMATS, export, point_records
from knnstore.tables.query import Queries, encode_table, open_queries, parse_ids, predict_table
from knnstore.tables.readers import READ_FORMATS
from knnstore.tables.schema.columns import Feature, Schema, schema_of
from knnstore.tables.schema.target import infer_task
from knnstore.tables.stored_columns import StoredColumns, field_name
from knnstore.tables.table import Reading
from knnstore.tables.texts import TextColumn, read_texts, stored_texts
from knnstore.tables.tuning import tuning_notes
from knnstore.tables.where import parse_where
from knnstore.values.options import Progress

__all__ = [
    "EXPORT_FORMATS",
    "READ_FORMATS",
    "Added",
    "Assessment",
    "Evaluation",
    "Feature",
    "Progress",
    "Queries",
    "Reading",
    "Schema",
    "StoredColumns",
    "TextColumn",
    "add_table",
    "assess_table",
    "encode_table",
    "evaluate_table",
    "export",
    "field_name",
    "infer_task",
    "open_queries",
    "parse_assignments",
    "parse_ids",
    "parse_where",
    "point_records",
    "predict_table",
    "read_texts",
    "schema_of",
    "stored_texts",
    "tuning_notes",
]
