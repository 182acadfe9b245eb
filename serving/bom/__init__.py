"""Matches the lines of a bill of materials with the catalogue, and adds alternatives."""
