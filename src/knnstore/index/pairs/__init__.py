"""Every pair of points within a radius of each other, and the groups that such pairs link."""
