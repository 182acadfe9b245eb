"""Run records, their tracking and their retention."""
