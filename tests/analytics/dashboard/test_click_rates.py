from collections import defaultdict

from partrec.core.recommendation_ids import RequestKind
from tests.analytics.dashboard.pages import build_page, make_impression_events, parse_page_data
from tests.pipeline.buckets import BucketWorkspace
from tests.warehouse.bigquery.test_commands import DATASET


def test_counts_are_stored_for_the_periods_that_have_enough_people(site):
    site.write_log(
        "a.json",
        [
            *make_impression_events("home", range(6), "2023-05-14", clicked_positions=[1, 3]),
            *make_impression_events("home", range(10, 14), "2023-05-15", shown_count=4),
            *make_impression_events("rare", range(20, 24), "2023-05-14", clicked_positions=[2]),
            *make_impression_events("rare", range(20, 24), "2023-05-15", clicked_positions=[2]),
            *make_impression_events(
                "results", range(40, 45), "2023-05-14", kind=RequestKind.SEARCH
            ),
            *make_impression_events(
                "one_address", range(30, 36), "2023-05-15", ip="192.0.2.1", user=None
            ),
        ],
    )
    site.load_logs()
    trends = parse_page_data(build_page(site))["trends"]
    counts = defaultdict(dict)
    for dimension, rows in trends["clickRates"].items():
        for period, label, *amounts in rows:
            counts[dimension, *trends["periods"][period]][label] = amounts
    assert counts["placement", 0, 0] == {}
    assert counts["placement", 1, 1] == {"home": [6, 6], "results": [5, 0]}
    assert counts["placement", 0, 1] == {"home": [10, 6], "results": [5, 0]}
    assert counts["version", 0, 1] == {"20230501-0123abcd": [24, 14]}
    assert counts["position", 0, 1] == {"1": [24, 6], "2": [24, 8], "3": [24, 6]}

    site.write_settings("[analytics]\nclick_rate_days = 1")
    click_rates = parse_page_data(build_page(site))["trends"]["clickRates"]
    assert click_rates["version"] == [[0, "20230501-0123abcd", 14, 4]]


def test_recent_click_rates_are_read_from_bigquery(tmp_path, bucket, bigquery):
    site = BucketWorkspace(tmp_path / "site", bucket)
    site.write_settings(f"{DATASET}\n[analytics]\nclick_rate_days = 1")
    for day in ("2023-05-01", "2023-05-15"):
        events = make_impression_events("home", range(5), day, clicked_positions=[2])
        site.write_log(f"web-{day}.json", events)
    site.load_logs()
    click_rates = parse_page_data(build_page(site))["trends"]["clickRates"]
    assert click_rates["position"] == [[0, "1", 5, 0], [0, "2", 5, 5], [0, "3", 5, 0]]
