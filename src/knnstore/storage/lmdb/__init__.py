"""LMDB, made safe against forks, damage and a map that grows."""
