"""Tombstones, and removing the events of erased people."""
