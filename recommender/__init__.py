"""Retrieval and ranking: the request path, the model, the ANN index and bundles."""
