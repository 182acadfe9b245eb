"""Hot zones: spatial clusters of weighted points."""
