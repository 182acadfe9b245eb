"""The history of verdicts that the dashboard shows."""

import json

import pytest

from partrec.analytics.dashboard.verdicts import read_latest_verdicts, record_verdict
from partrec.core.format_versions import UnsupportedFormatVersionError
from partrec.evaluation.results import EvaluationMetrics, ValidationResult


def record_reasons(directory, *reasons):
    for reason in reasons:
        record_verdict(str(directory), ValidationResult(True, [reason]), EvaluationMetrics(10))


def read_reasons(directory):
    return [record.verdict.reasons[0] for record in read_latest_verdicts(str(directory))]


def test_new_verdicts_follow_one_without_a_format_that_is_dated_in_the_future(tmp_path):
    record_reasons(tmp_path, "old")
    [path] = tmp_path.iterdir()
    content = json.loads(path.read_text())
    assert content.pop("format") == 1
    path.rename(tmp_path / "29990101T000000000000-0123abcd.json").write_text(json.dumps(content))
    record_reasons(tmp_path, "a", "b", "b", "a")
    assert read_reasons(tmp_path) == ["old", "a", "b", "a"]


@pytest.mark.parametrize("content", [b"", b'{"time": ', b"[]", b"\xff\x00"])
def test_corrupt_and_stray_files_are_skipped(tmp_path, caplog, content):
    record_reasons(tmp_path, "a", "b")
    first, second = sorted(tmp_path.iterdir())
    (tmp_path / f"{second.name}.bak").write_bytes(second.read_bytes())
    (tmp_path / "notes.json").write_text("{}")
    first.write_bytes(content)
    record_reasons(tmp_path, "b", "c")
    assert read_reasons(tmp_path) == ["b", "c"]
    assert str(first) in caplog.text


def test_later_format_is_rejected(tmp_path):
    (tmp_path / "verdict.json").write_text('{"format": 2, "blessed": true}')
    with pytest.raises(UnsupportedFormatVersionError, match="has format 2"):
        ValidationResult.read(str(tmp_path))
