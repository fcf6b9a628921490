"""From neighbours to predictions, and their tuning. Arrays have one row per query, nearest neighbour first."""
