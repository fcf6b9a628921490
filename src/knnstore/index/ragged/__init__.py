"""Sparse vectors and sets: their keys as posting lists."""
