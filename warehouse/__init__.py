"""The event warehouse: manifests, shards, and the DuckDB and BigQuery engines."""
