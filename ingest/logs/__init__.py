"""Discovery of log files, and their conversion to Arrow batches of raw events.

The stages are discovery, compression, formats (one module per file format), flatten and timestamps.
`reader.LogReader` runs them.
"""
