"""Shared assets of single-file, offline pages: Plotly, the base map, tables and styles."""
