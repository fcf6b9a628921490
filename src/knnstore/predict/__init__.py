"""From neighbours to predictions, in plain NumPy. Arrays have one row per query, nearest neighbour first."""
