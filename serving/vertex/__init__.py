"""The Vertex endpoint that serves the live model."""
