"""Parameter values, package names, and their index."""
