"""Benchmarks and stress runs. Each is a command: `python -m tools.NAME --help`, from the repository's root."""
