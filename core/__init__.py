"""Errors, settings, event schemas, pseudonyms, storage and table readers."""
