"""Statistics, the schema, drift and quarantine."""
