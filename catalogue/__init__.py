"""The catalogue: reading and validating it, the item store, and filters."""
