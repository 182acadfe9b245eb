"""Reading and validating partrec.toml."""
