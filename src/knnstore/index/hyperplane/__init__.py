"""The classic hash family: a point's code says on which side of some random planes it lies."""
