"""One reader for each format, and `open_table`, which picks among them."""

from knnstore.tables.readers.formats import FORMATS, Source, open_side_table, open_table

__all__ = ["FORMATS", "Source", "open_side_table", "open_table"]
