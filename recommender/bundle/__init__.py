"""Serving bundles: building, loading, editing and the registry."""
