"""From a table's columns to a store's vectors, IDs, targets and metadata."""
