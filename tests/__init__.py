"""A regular package, so that no installed one named `tests` hides `tests.support`."""
