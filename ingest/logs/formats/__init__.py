"""Log file formats, with one `<format>_log.py` module each. Every format yields JSON records.

To add a format:

1. Write `<format>_log.py` with a `read_<format>_records` function. It takes the decompressed
   blocks of a file and a `RecordDecoder`, and yields `records.RecordBlock`. A tabular format can
   use `table_records.build_records`, as `parquet_log.py` does.
2. Select it by content in `detection.LogDecoder._decode_member`, before the default of JSON.
3. Add its file extension to `_EXTENSION` in `server_names.py`, and to `_COMPRESSED_EXTENSIONS` in
   `discovery.py` if the format is compressed.

Reject an invalid record with its line number. Raise `UnreadableLogError` to quarantine the file.
"""
