"""Offline evaluation: ranking metrics, and the gate that a model must pass to be pushed."""
