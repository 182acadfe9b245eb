"""Text search over part numbers, values, packages and words."""
