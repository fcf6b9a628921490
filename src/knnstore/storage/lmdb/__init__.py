"""LMDB files: written by LMDB, read straight from a map, and shared under locks of our own."""
