"""Reads bytes as a log file, without running the pipeline."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from partrec.ingest.logs.discovery import find_sources
from partrec.ingest.logs.field_mapping import FieldMapping
from partrec.ingest.logs.reader import LogReader
from partrec.ingest.logs.settings import LogSettings
from partrec.ingest.privacy.settings import PrivacySettings


class ReadResult(NamedTuple):
    batches: list
    read_count: int
    rejects: list
    mistyped_counts: Counter
    unknown_fields: set
    quarantine_reason: str

    @property
    def rows(self):
        """Without sourceLine, which depends on the layout of the file."""
        rows = [row for batch in self.batches for row in batch.to_pylist()]
        return [{key: row[key] for key in row if key != "sourceLine"} for row in rows]

    def get_column(self, name):
        return [value for batch in self.batches for value in batch[name].to_pylist()]


def read_log(content, privacy=PrivacySettings(), **settings):  # noqa: B008
    logs = LogSettings(**settings)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "log").write_bytes(content)
        [source] = find_sources(directory)
        reader = LogReader({"log": source}, FieldMapping(logs, privacy), logs)
        batches = list(reader.read_batches())
    all_counters = [counters for batch in batches for counters in batch.counters.values()]
    return ReadResult(
        [batch.events for batch in batches if batch.events is not None],
        sum(counters.read_count for counters in all_counters),
        sorted(reject for counters in all_counters for reject in counters.rejects),
        sum((counters.mistyped_counts for counters in all_counters), Counter()),
        {name for counters in all_counters for name in counters.unknown_fields},
        "".join(counters.quarantine_reason for counters in all_counters),
    )
