"""Beam jobs and their runners."""
