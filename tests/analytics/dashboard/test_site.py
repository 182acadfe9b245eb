import json
import shutil
import webbrowser
from collections import defaultdict
from pathlib import Path

import pytest

from partrec.analytics.dashboard import activity
from partrec.analytics.dashboard import site as site_module
from partrec.analytics.dashboard import trends as trends_module
from partrec.analytics.dashboard.paths import get_page_uri
from partrec.core.people import PEOPLE_EVENTS_SQL
from tests.analytics.dashboard.pages import (
    build_page,
    decode_table,
    get_overall_amounts,
    make_search_events,
    parse_page_data,
)
from tests.leaks import find_leaks
from tests.workspaces import Workspace, make_component, make_event, make_events


@pytest.fixture
def sample(trained, tmp_path):
    return Workspace(shutil.copytree(trained, tmp_path / "sample"))


def build_trends(site):
    return parse_page_data(build_page(site))["trends"]


VISITS_SQL = "count(DISTINCT visitor || date)"
REFERENCE_SQL = {  # for each table: the name, amount and filter expressions
    "visits": ("NULL", VISITS_SQL, "true"),
    "searches": ("NULL", "count(DISTINCT searchId)", "searchId IS NOT NULL"),
    "terms": ("lower(searchText)", "count(DISTINCT searchId)", "searchText IS NOT NULL"),
    "unansweredTerms": ("lower(searchText)", "count(*)", "searchText NOT NULL AND part IS NULL"),
    "parts": ("part, relatedComponent_componentId", "count(*)", "part IS NOT NULL"),
    "makers": ("relatedComponent_maker", "count(*)", "part IS NOT NULL"),
    "moves": ("previous, part", "count(*)", "previous != part"),
    "positions": ("least(searchPosition, 11)", "count(*)", "searchPosition IS NOT NULL"),
    "devices": ("device_type", VISITS_SQL, "true"),
    "radiation": (
        "application_radiationMinimum, application_radiationMaximum",
        VISITS_SQL,
        "application_radiationMinimum IS NOT NULL",
    ),
}


def test_aggregates_match_sql_with_min_visitors(sample, monkeypatch):
    monkeypatch.setattr(activity, "MAX_BATCH_EVENTS", 2500)
    sample.write_settings("[analytics]\nmin_visitors = 6")
    trends = build_trends(sample)
    filter_values = [[None, *values] for values in trends["filters"].values()]
    filters = ("geoIp_countryName", "application_quality", "application_typeOfSatellite")
    for table, (names, amount, condition) in REFERENCE_SQL.items():
        rows = sample.run_query(
            f"""WITH spans AS (FROM (VALUES {str([*map(tuple, trends["periods"])])[1:-1]}) t(a, b)),
            named AS (
                SELECT *, person AS visitor,
                    relatedComponent_componentNumber AS part,
                    originalComponent_componentNumber AS previous,
                    {", ".join(f"coalesce({name}, '') AS f{i}" for i, name in enumerate(filters))}
                FROM ({PEOPLE_EVENTS_SQL}))
            SELECT a, b, f0, f1, f2, [{names}] AS name, {amount} AS amount
            FROM named JOIN spans ON DATE '{trends["newest"]}' - date BETWEEN a AND b
            WHERE {condition}
            GROUP BY a, b, name, CUBE (f0, f1, f2) HAVING count(DISTINCT visitor) >= 6"""
        )
        expected = {
            (*key, tuple(name)): amount
            for *key, name, amount in map(dict.values, rows)
            if all(value in values for value, values in zip(key[2:], filter_values, strict=True))
        }
        assert decode_table(trends, table) == expected != {}, table


def test_group_below_min_visitors_is_absent_from_all_files(site):
    rare_fields = {
        "relatedComponent": {"componentId": "rare-part", "maker": "rare-maker"},
        "geoIp": {
            "city": "rare-town",
            "countryName": "rare-land",
            "latitude": 71.3,
            "longitude": 9,
        },
        "application": {"quality": "rare-quality"},
    }
    without_ids = dict.fromkeys(("user", "sessionId", "jsessionId", "ip"))
    site.write_log(
        "a.json",
        [
            *make_search_events("just enough", range(5)),
            *make_search_events("rare-term", range(4), repeat_count=30, **rare_fields),
            *make_search_events(
                "rare-term", range(4), "2023-05-16", repeat_count=30, **rare_fields
            ),
            *make_search_events("rare-anonymous", range(1), repeat_count=30, **without_ids),
        ],
    )
    site.load_logs()
    trends = build_trends(site)
    assert get_overall_amounts(trends, "terms") == {("just enough",): 5}
    assert get_overall_amounts(trends, "searches") == {(None,): 275}
    assert ("71.3" in json.dumps(trends), trends["days"]) == (False, 2)
    secrets = ["rare-", site.key.pseudonymize("u00001"), "u00001"]
    assert not find_leaks(site.directory / "data" / "dashboard", secrets)


def test_search_counts_once_regardless_of_case_spacing_and_click_count(site):
    site.write_log(
        "a.json",
        [
            *make_search_events("Rad  Hard", range(3), relatedComponent=None),
            *make_search_events(
                "Rad  Hard", range(3), refererURL="/parts", relatedComponent=make_component(1)
            ),
            *make_search_events(
                "Rad  Hard", range(3), refererURL="/parts", relatedComponent=make_component(2)
            ),
            *make_search_events("rad hard", range(3, 8), relatedComponent=None),
            *make_search_events("x" * 500, range(5)),
        ],
    )
    site.load_logs()
    trends = build_trends(site)
    assert get_overall_amounts(trends, "terms") == {("rad hard",): 8, ("x" * 80,): 5}
    assert get_overall_amounts(trends, "unansweredTerms") == {("rad hard",): 5}
    assert get_overall_amounts(trends, "clicks") == {(None,): 11}


def test_nearby_locations_form_zone_named_after_largest(site):
    def make_location(city, latitude, longitude):
        return {"geoIp": {"city": city, "latitude": latitude, "longitude": longitude}}

    site.write_log(
        "a.json",
        [
            *make_search_events("a", range(6), **make_location("Blagnac", 43.64, 1.25)),
            *make_search_events("b", range(4, 14), **make_location("Toulouse", 43.6, 1.44)),
            *make_search_events("c", range(20, 27), **make_location(None, -33.87, 151.21)),
            *make_search_events("d", range(30, 40), **make_location("Nowhere", 999, 0)),
        ],
    )
    site.load_logs()
    trends = build_trends(site)
    assert get_overall_amounts(trends, "zones") == {(0, "Toulouse"): 16, (1, "-33.9, 151.2"): 7}
    assert get_overall_amounts(trends, "places")[43.6, 1.3, "Blagnac"] == 6


def test_size_limit_retains_list_heads_with_exact_amounts(sample, monkeypatch):
    def group_lists(trends):
        lists = defaultdict(list)
        for table in trends["tables"]:
            for (*slice_key, name), amount in decode_table(trends, table).items():
                lists[table, *slice_key].append((name, amount))
        return lists

    full_trends = build_trends(sample)
    monkeypatch.setattr(trends_module, "MAX_BYTES", 70_000)
    shutil.rmtree(sample.directory / "data" / "dashboard")
    truncated_trends = build_trends(sample)
    del truncated_trends["unmetDemand"]  # added afterwards, and limited by MAX_TERMS
    assert truncated_trends["leastAudience"] and not full_trends["leastAudience"]
    assert (
        len(json.dumps(truncated_trends, separators=(",", ":"), ensure_ascii=False).encode())
        <= 70_000
    )
    full_lists = group_lists(full_trends)
    assert all(
        set(rows) <= set(full_lists[slice_key]) and rows[:1] == full_lists[slice_key][:1]
        for slice_key, rows in group_lists(truncated_trends).items()
    )
    assert get_overall_amounts(truncated_trends, "makers") == get_overall_amounts(
        full_trends, "makers"
    )
    assert len(group_lists(truncated_trends)) < len(full_lists)


def test_record_counts_are_reported_by_day_and_server(site):
    site.write_log("web1-2023-05-15.json", make_events(40))
    site.load_logs()
    site.write_log(
        "web2-2023-05-15.json", [*make_events(20, start=30), make_event(99, date="never")]
    )
    site.write_log("web1-2023-05-16.json", make_events(40, "2023-05-16", sessionId=None))
    site.load_logs_expecting_error()
    quality = parse_page_data(build_page(site))["quality"]
    assert quality["serverDays"] == [
        {"day": "2023-05-15", "server": "web1", "retained": 40},
        {"day": "2023-05-15", "server": "web2", "retained": 10, "duplicate": 10, "rejected": 1},
        {"day": "2023-05-16", "server": "web1", "problem": "quarantined", "quarantined": 40},
    ]
    [quarantined_file] = quality["quarantinedFiles"]
    assert (
        quarantined_file["name"] == "web1-2023-05-16.json"
        and "sessionId" in quarantined_file["reason"]
    )


def test_window_limits_days_and_unchanged_trends_are_cached(site, monkeypatch):
    site.write_log(
        "a.json", make_events(30, "2023-05-01") + make_events(30, "2023-05-14") + make_events(30)
    )
    site.load_logs()
    assert build_trends(site)["days"] == 15
    site.write_settings("[analytics]\ndays = 14")
    trends = build_trends(site)
    assert (trends["days"], get_overall_amounts(trends, "clicks")) == (2, {(None,): 60})
    # Unchanged inputs need no events, so the build succeeds without the event files.
    event_files = list(Path(site.settings.paths.warehouse).rglob("*.parquet"))
    assert event_files
    for path in event_files:
        path.unlink()
    assert build_trends(site) == trends


def test_erased_user_is_not_counted(site):
    site.write_log("a.json", make_search_events("their project", range(5)))
    site.load_logs()
    assert "their project" in build_page(site)
    site.check_output("forget", "--user", "u00003")
    assert not find_leaks(site.directory / "data" / "dashboard", ["their project"])
    assert "their project" not in build_page(site)


def test_erasure_during_build_is_not_undone(site, monkeypatch):
    def count_then_erase(*arguments):
        monkeypatch.undo()
        site.check_output("forget", "--user", "u00003")
        return trends_module.compute_trends(*arguments)

    site.write_log("a.json", make_search_events("their project", range(5)))
    site.load_logs()
    monkeypatch.setattr(site_module, "compute_trends", count_then_erase)
    assert "their project" not in build_page(site)
    assert not find_leaks(site.directory / "data" / "dashboard", ["their project"])


def test_verdict_is_stored_once_and_persists_after_run_deletion(sample):
    def run_step():
        inputs = {
            name: sample.get_artifact_path("evaluator", name) for name in ("evaluation", "blessing")
        }
        flags = [argument for name, uri in inputs.items() for argument in (f"--{name}", uri)]
        flags += ["--snapshot", "unread", "--dashboard", "out", "--config", "partrec.toml"]
        sample.check_output("step", "dashboard", *flags)
        return (sample.directory / "out" / "index.html").read_text()

    [run] = parse_page_data(run_step())["verdicts"]
    ndcg = run["metrics"]["overall"]["candidate"]["ndcg"]["value"]
    assert ndcg == sample.get_last_run_steps()["evaluator"]["report"]["metrics"]["ndcg"]
    rejection = '{"blessed": false, "reasons": ["it is worse"]}'
    (sample.get_artifact_path("evaluator", "blessing") / "verdict.json").write_text(rejection)
    assert run_step() == Path(get_page_uri(sample.settings.paths)).read_text()
    shutil.rmtree(sample.settings.paths.runs)
    first, second = parse_page_data(build_page(sample))["verdicts"]
    assert (first, second["verdict"]["reasons"]) == (run, ["it is worse"])


def test_cached_trends_are_recomputed_when_fields_change(sample, monkeypatch):
    class ExtendedTrends(trends_module.Trends):
        added: int = 1

    assert "added" not in build_trends(sample)
    monkeypatch.setattr(site_module, "Trends", ExtendedTrends)
    monkeypatch.setattr(trends_module, "Trends", ExtendedTrends)
    assert build_trends(sample)["added"] == 1


def test_outlier_event_after_midnight_marks_no_server_stale(site):
    site.write_log(
        "east/2023-05-15.json",
        make_events(40, "2023-05-15") + make_events(1, "2023-05-16", start=40),
    )
    site.write_log("west/2023-05-15.json", make_events(40, "2023-05-15", start=50))
    site.write_log("north/2023-05-14.json", make_events(40, "2023-05-14", start=100))
    site.load_logs()
    data = parse_page_data(build_page(site))
    assert (data["trends"]["newest"], data["quality"]["staleServers"]) == ("2023-05-15", ["north"])


def test_corrupt_verdict_logs_its_path(sample, caplog):
    [verdict] = (sample.directory / "data/dashboard/verdicts").iterdir()
    verdict.write_text("{")
    sample.check_output("dashboard", "--out", "page")
    assert f"{verdict} is corrupt; delete it" in caplog.text
    sample.check_output("forget", "--user", "anyone")


def test_command_opens_page_for_empty_warehouse(site, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    assert "empty" in site.check_output("dashboard")
    page = Path(get_page_uri(site.settings.paths))
    assert opened == [page.as_uri()]
    assert parse_page_data(page.read_text())["trends"]["days"] == 0
    assert "is a directory" in site.run_command("dashboard", "--out", "logs").err


def test_logs_with_only_timestamps_produce_empty_tables(site):
    site.write_log("a.json", [{"date": "2023-05-15", "time": f"10:00:{i:02d}"} for i in range(9)])
    site.load_logs()
    trends = build_trends(site)
    assert trends["days"] == 1
    assert not any(table["amounts"] for table in trends["tables"].values())


def test_page_is_published_to_bucket(site, bucket):
    site.write_settings(f'[paths]\ndata = "{bucket.uri}/data"')
    site.write_log("a.json", make_search_events("diode", range(5)))
    site.load_logs()
    page = build_page(site)
    assert get_overall_amounts(parse_page_data(page)["trends"], "terms") == {("diode",): 5}
    assert bucket.get(f"{bucket.uri}/data/dashboard/index.html").decode() == page
