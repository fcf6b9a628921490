"""The public API: each call checks its arguments, takes one view, and delegates."""
