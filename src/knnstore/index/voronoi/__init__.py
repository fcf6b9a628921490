"""The default hash family: a point's code is the number of its nearest centre."""
