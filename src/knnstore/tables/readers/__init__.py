"""One reader for each format, and `open_table`, which picks among them."""

from knnstore.tables.readers.formats import READ_FORMATS, Source, open_side_table, open_table

__all__ = ["READ_FORMATS", "Source", "open_side_table", "open_table"]
