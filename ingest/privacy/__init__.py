"""Pseudonymization and redaction."""
