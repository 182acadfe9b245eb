import gzip
import json

import pytest

from partrec.ingest.logs.discovery import find_sources
from partrec.ingest.logs.file_groups import estimate_event_count, group_files

EVENT = {"date": "2023-05-15", "sessionId": "s" * 100}
FORMATS = {"lines": json.dumps(EVENT), "indented": json.dumps(EVENT, indent=2)}


@pytest.mark.parametrize("name", FORMATS)
def test_small_events_are_estimated_from_a_sample(tmp_path, name):
    for day in (15, 16):
        (tmp_path / f"2023-05-{day}.json").write_text(f"{FORMATS[name]}\n" * 40_000)
    sources = {source.path: source for source in find_sources(str(tmp_path))}
    assert [(len(group), pytest.approx(count, 0.02)) for group, count in group_files(sources)] == [
        (1, 40_000)
    ] * 2


def test_an_unreadable_sample_gives_the_default_estimate(tmp_path):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b"{}")[:10].ljust(700_000, b"\xff"))
    assert estimate_event_count(find_sources(str(tmp_path))) == 6_000
