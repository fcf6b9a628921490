"""What callers pass in, checked and encoded. Nothing here knows a store."""
