"""Merging new events into the warehouse: deduplication, corrections and retention."""
