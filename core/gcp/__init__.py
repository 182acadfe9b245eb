"""Google Cloud clients."""
