"""Bit vectors under Hamming distance: tiles of bit planes, sorted by cluster."""
