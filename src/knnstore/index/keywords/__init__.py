"""Keyword search: the words of one metadata field as posting lists, ranked by BM25."""
