"""Which failed run the dashboard reports, and how it reaches a page that is built already."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from partrec.analytics.dashboard.paths import get_page_uri, get_trends_uri
from partrec.analytics.dashboard.run_failure import RunFailure, publish_run_failure
from partrec.core import storage
from partrec.core.report import Report
from partrec.pipeline.runs.failures import find_unresolved_failure
from partrec.pipeline.runs.records import CorruptRecord, RunRecord, StepRecord

STARTED = datetime(2023, 5, 15, tzinfo=UTC)
FAILURE = RunFailure("r000001", STARTED, "failed", "trainer")
PAGE = '<p>Text</p><script type="application/json" id="run-failure">null</script>'


def make_record(status, **step_statuses):
    steps = [StepRecord(*step, "", {}, {}, Report("")) for step in step_statuses.items()]
    return RunRecord("r000001", STARTED, status, steps=steps)


@pytest.mark.parametrize(
    ("later_record", "expected"),
    [
        (make_record("succeeded", transform="done"), FAILURE),
        (make_record("running", trainer="running"), FAILURE),
        (CorruptRecord("r000002", ""), FAILURE),
        (make_record("succeeded", trainer="done"), None),
        (make_record("refused", trainer="skipped", pusher="failed"), None),
    ],
)
def test_failure_is_reported_until_its_step_succeeds(later_record, expected):
    failed_record = make_record("failed", transform="done", trainer="failed")
    assert find_unresolved_failure([later_record, failed_record]) == expected


def test_failure_without_a_failed_step_is_resolved_by_any_successful_run():
    failed_record = make_record("failed", transform="done")
    assert find_unresolved_failure([failed_record]) == RunFailure(
        "r000001", STARTED, "failed", None
    )
    assert find_unresolved_failure([make_record("succeeded"), failed_record]) is None


def test_failure_updates_an_existing_page_but_restores_no_erased_one(site):
    paths = site.settings.paths
    page = Path(get_page_uri(paths))
    publish_run_failure(paths, FAILURE)
    assert not page.exists()
    storage.write_bytes(get_trends_uri(paths), b"{}")
    page.write_text(PAGE)
    publish_run_failure(paths, FAILURE)
    assert '"step":"trainer"' in page.read_text() and page.read_text().startswith("<p>Text</p>")
    storage.remove(get_trends_uri(paths))
    publish_run_failure(paths, FAILURE)
    assert not page.exists()
