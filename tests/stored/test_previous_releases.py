"""Every release's workspace remains readable. On a failure, fix the code, not the archive."""

import json
import shutil
from pathlib import Path

import pytest

from partrec.analytics.dashboard.paths import get_verdicts_uri
from partrec.analytics.dashboard.verdicts import read_latest_verdicts
from partrec.recommender.ann.index import QUANTIZED_CODES_DIRECTORY
from partrec.recommender.bundle.registry import Registry

_TOLERANCE = 1e-4  # floating-point rounding differs between processors


def run_json_command(site, *arguments):
    return json.loads(site.check_output(*arguments, "--json"))


def count_user_events(site, user):
    return site.count_rows(f"events WHERE user_userId = '{site.key.pseudonymize(user)}'")


def assert_matches_recorded(actual, recorded):
    """Assert equality, ignoring fields that only `actual` has."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_matches_recorded(actual[name], value)
    elif isinstance(recorded, list):
        for pair in zip(actual, recorded, strict=True):
            assert_matches_recorded(*pair)
    elif isinstance(recorded, float):
        assert actual == pytest.approx(recorded, abs=_TOLERANCE)
    else:
        assert actual == recorded


def assert_same_responses(site, recorded_responses):
    """Parts with scores within _TOLERANCE may swap ranks, also across the top-k cutoff."""
    for arguments, recorded in recorded_responses:
        response = run_json_command(site, "recommend", *arguments)
        parts = recorded["components"]
        assert_matches_recorded(
            response, recorded | {"components": [{"score": p["score"]} for p in parts]}
        )
        parts_by_id = {part["componentId"]: part for part in response["components"]}
        for part in parts:
            component_id = part["componentId"]
            if component_id in parts_by_id or part["score"] > parts[-1]["score"] + _TOLERANCE:
                assert_matches_recorded(parts_by_id[component_id], part)


def test_queries_give_the_same_rows(stored, expected):
    for sql, rows in expected["queries"].items():
        assert_matches_recorded(stored.run_query(sql), rows)


def test_the_runs_and_verdicts_are_listed(stored, expected):
    assert_matches_recorded(run_json_command(stored, "runs"), expected["runs"])
    stored.check_output("dashboard", "--out", "page.html")
    page = (stored.directory / "page.html").read_text()
    for model in ("live", "previous"):
        assert expected[model][0][1]["model_version"] in page


def test_both_models_return_the_recorded_responses(stored, expected):
    registry = Registry(stored.settings.paths.registry)
    has_ann_index = [
        Path(uri, "index", QUANTIZED_CODES_DIRECTORY).exists()
        for uri in registry.require_active_uris()
    ]
    assert has_ann_index == [True, False]
    assert_same_responses(stored, expected["live"])
    stored.check_output("rollback")
    assert_same_responses(stored, expected["previous"])


def test_a_user_can_be_erased(stored, expected):
    user, event_count = expected["user"], stored.count_rows()
    assert run_json_command(stored, "recommend", "--user", user)["source"] == "model"
    user_event_count = count_user_events(stored, user)
    assert "from 2 retained models" in stored.check_output("forget", "--user", user)
    assert 0 < stored.count_rows() <= event_count - user_event_count < event_count
    assert count_user_events(stored, user) == 0
    assert run_json_command(stored, "recommend", "--user", user)["source"] == "popular"


def test_the_pipeline_runs_on_the_next_day(stored, expected):
    previous_count = count_user_events(stored, expected["user"])
    shutil.copytree(
        stored.directory.parent / "next/logs", stored.directory / "logs", dirs_exist_ok=True
    )
    stored.check_output("run")

    previous_run_ids = {run["id"] for run in expected["runs"]}
    [run] = [run for run in run_json_command(stored, "runs") if run["id"] not in previous_run_ids]
    reports = {step["name"]: step["report"] for step in run["steps"]}
    assert reports["example_gen"]["metrics"]["files"] == 4  # the three loaded logs are read again
    assert reports["trainer"]["metrics"]["warm_starts"] == 0
    assert count_user_events(stored, expected["user"]) > previous_count
    assert count_user_events(stored, expected["forgotten"]) == 0
    assert len(Registry(stored.settings.paths.registry).require_active_uris()) == 3
    assert len(read_latest_verdicts(get_verdicts_uri(stored.settings.paths))) == 3
