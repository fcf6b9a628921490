"""Tries to break a store: `python -m tools.stress --help`. POSIX only, since it forks."""
