"""Posting lists: the rows that have each term, and the search for the highest sums. Nothing here knows of text."""
