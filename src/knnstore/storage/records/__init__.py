"""The promised format: what users stored. docs/format.md describes the bytes."""
