"""Posting lists: the rows that have each term, and their upkeep. Nothing here knows of text or of vectors."""
