"""Finding, exporting and erasing one person's data."""
