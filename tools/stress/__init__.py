"""Tries to break a store: `python -m tools.stress --help`."""
