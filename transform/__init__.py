"""Turns events into training examples, and implements `partrec prepare`."""
