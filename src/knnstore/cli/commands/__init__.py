"""The verbs, each a thin call of the library."""
