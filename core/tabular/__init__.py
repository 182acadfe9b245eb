"""Reading tables, and parsing their values."""
