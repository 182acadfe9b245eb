import gzip
import ipaddress
import itertools
import json
import re
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from partrec.core.errors import SettingsError
from partrec.core.events import ADDED_FIELDS, COMPONENT_FIELDS, COMPONENT_ROLES, EVENT_FIELDS
from partrec.core.recommendation_ids import RECOMMENDATION_ID_PATTERN
from partrec.samples.addresses import format_ip_addresses
from partrec.samples.generate import BUSIEST_USER, generate
from partrec.samples.visits import MAX_SESSIONS_PER_DAY


def flatten_record(record, prefix=""):
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flatten_record(value, f"{prefix}{key}_")
        else:
            yield prefix + key, value


def read_events(paths):
    lines = (line for path in paths for line in path.read_bytes().splitlines())
    return [dict(flatten_record(json.loads(line))) for line in lines]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    logs = generate(directory, parts=2000, events=12_000, days=14, servers=2, catalogue="parquet")
    return directory, logs, read_events(logs)


def test_every_server_writes_a_file_a_day_with_every_field(site):
    directory, logs, events = site
    assert len(logs) == 28
    assert len(events) == 12_000
    assert all(
        event.keys() - {"eventType", "components"} == EVENT_FIELDS.keys() - ADDED_FIELDS
        for event in events
    )
    assert "synthetic" in (directory / "SYNTHETIC.txt").read_text()
    day = read_events([directory / "logs/web-02/2023-05-03.json"])
    assert {event["date"] for event in day} == {"2023-05-03"}
    assert [event["time"] for event in day] == sorted(event["time"] for event in day)


def test_logs_describe_parts_as_the_catalogue_does(site):
    directory, _, events = site
    rows = pq.read_table(
        directory / "catalogue.parquet", columns=list(COMPONENT_FIELDS)
    ).to_pylist()
    catalogue = {row["componentId"]: row for row in rows}
    for event in events:
        part = {name: event[f"relatedComponent_{name}"] for name in COMPONENT_FIELDS}
        assert not part["componentId"] or part == catalogue[part["componentId"]]


def test_visitors_are_mostly_anonymous_and_popularity_has_a_long_tail(site):
    events = site[2]
    users = Counter(event["user_userId"] for event in events)
    assert 0.7 < users[""] / len(events) < 0.85
    assert users.most_common(2)[1][0] == BUSIEST_USER
    views = Counter(event["relatedComponent_componentId"] for event in events)
    del views[""]
    assert sum(count for _, count in views.most_common(200)) > 0.5 * views.total()
    assert 500 < len(views) < 1600


def test_some_searches_rise_and_some_fall(site):
    weeks = Counter(), Counter()
    for event in site[2]:
        weeks[event["date"] > "2023-05-07"].update(
            parse_qs(urlsplit(event["refererURL"]).query).get("q", [])
        )
    before, after = weeks
    z_scores = [
        (after[term] - before[term]) / count**0.5 for term, count in (before + after).items()
    ]
    assert max(z_scores) > 3.5
    assert min(z_scores) < -3.5


def test_personal_data_is_from_reserved_ranges_and_sometimes_in_urls(site):
    events = site[2]
    reserved = [ipaddress.ip_network(net) for net in ("198.18.0.0/15", "2001:db8::/32")]
    for address in {event["ip"] for event in events}:
        assert any(ipaddress.ip_address(address) in network for network in reserved)
    assert {event["user_email"].partition("@")[2] for event in events} == {"", "example.com"}
    for marker in (";jsessionid=", "%40example.com"):
        assert 0 < sum(marker in event["refererURL"] for event in events) < 0.06 * len(events)


def test_a_day_is_the_same_written_alone_or_gzipped_and_differs_by_seed(site, tmp_path):
    options = {"parts": 2000, "events": 12_000, "servers": 2, "catalogue": None, "only_days": [9]}
    expected = (site[0] / "logs/web-01/2023-05-10.json").read_bytes()
    assert gzip.decompress(generate(tmp_path, gzip=True, **options)[0].read_bytes()) == expected
    assert generate(tmp_path, seed=1, **options)[0].read_bytes() != expected
    assert not list(tmp_path.glob("catalogue.*"))


def test_traffic_continues_after_the_last_day(tmp_path):
    logs = generate(tmp_path, parts=100, events=560, days=7, servers=1, only_days=[7])
    assert [path.name for path in logs] == ["2023-05-08.json"]
    assert len(read_events(logs)) == 100


@pytest.mark.parametrize("parts", [1, 7, 300_000])
def test_ids_and_part_numbers_are_distinct(tmp_path, parts):
    generate(tmp_path, parts=parts, events=3, catalogue="parquet")
    catalogue = pq.read_table(tmp_path / "catalogue.parquet")
    assert len(catalogue) == parts
    assert len(pc.unique(catalogue["componentId"])) == parts
    assert len(pc.unique(catalogue["componentNumber"])) == parts


def test_zero_parts_are_rejected(tmp_path):
    with pytest.raises(SettingsError, match="at least one part"):
        generate(tmp_path, parts=0)


@pytest.fixture(scope="module")
def catalogue(site):
    rows = pq.read_table(site[0] / "catalogue.parquet").to_pylist()
    return {row["componentId"]: row | {"parameters": json.loads(row["parameters"])} for row in rows}


def get_function(part):
    """The family, package and principal value."""
    return part["family"], part["style"], next(iter(part["parameters"].values()))


def test_numbers_descriptions_and_parameters_agree(catalogue):
    codes = {"100nF": "100N", "10kΩ": "10K", "100Ω": "100R", "3.3V": "3V3", "10mΩ": "10L"}
    checked_values = set()
    for part in catalogue.values():
        _, style, value = get_function(part)
        assert f", {value}" in part["description"] and f", {style}," in part["description"]
        dose = part["radiationTolerance"]
        assert part["parameters"].get("Total Ionizing Dose") == (dose and f"{dose:g} krad")
        assert ("rad hard" in part["description"]) == ((dose or 0) >= 100)
        if value in codes:
            assert codes[value] in part["componentNumber"]
            checked_values.add(value)
    assert len(checked_values) >= 4
    assert 0.2 < sum(part["stock"] == 0 for part in catalogue.values()) / len(catalogue) < 0.4


def test_other_makers_offer_equivalents_and_higher_voltages(catalogue):
    capacitors = [part for part in catalogue.values() if "capacitor" in part["family"]]
    differences = Counter(
        tuple(name for name, value in a["parameters"].items() if b["parameters"].get(name) != value)
        for a, b in itertools.combinations(capacitors, 2)
        if a["maker"] != b["maker"] and get_function(a) == get_function(b)
    )
    assert differences[()] and differences[("Voltage Rating",)]


def test_visitors_move_to_alternatives_with_the_same_value_and_package(site, catalogue):
    pairs = [
        [get_function(catalogue[event[f"{role}_componentId"]]) for role in COMPONENT_ROLES]
        for event in site[2]
        if event["origin"] == "alternatives" and event["originalComponent_componentId"]
    ]
    assert sum(original == related for original, related in pairs) > 0.3 * len(pairs)


def test_a_search_describes_the_part_that_is_clicked(site, catalogue):
    queries = set()
    for event in site[2]:
        if event["origin"] == "search" and event["relatedComponent_componentId"]:
            part = catalogue[event["relatedComponent_componentId"]]
            text = f"{part['componentNumber']} {part['maker']} {part['description']}"
            [query] = parse_qs(urlsplit(event["refererURL"]).query)["q"]
            assert all(word in text.lower().replace("ω", "") for word in query.lower().split())
            queries.add(query)
    assert any(re.fullmatch(r"\d+[pnu]F \d{4}", query) for query in queries)


def test_visitors_compare_parts_and_then_download_or_order_one_of_them(site):
    compared_by_session, counts = {}, Counter()
    for event in site[2]:
        event_type = event.get("eventType", "view")
        counts[event_type] += 1
        compared = compared_by_session.pop(event["sessionId"], None)
        if event_type == "compare":
            first, second = (part["componentId"] for part in event["components"])
            assert first == event["originalComponent_componentId"] != second
            compared_by_session[event["sessionId"]] = [first, second]
        elif compared and event_type != "view":
            counts[compared.index(event["relatedComponent_componentId"])] += 1
    assert counts["view"] > 0.9 * len(site[2])
    assert counts["download"] > counts["order"] > 50
    assert counts[1] > counts[0] > 10


def test_no_two_visitors_share_an_ip_address(site):
    visitors = {(event["user_userId"] or event["sessionId"], event["ip"]) for event in site[2]}
    assert len(visitors) == len(dict(visitors)) == len({address for _, address in visitors})
    sessions = np.arange(3000) + MAX_SESSIONS_PER_DAY * np.arange(0, 60, 3)[:, None]
    many_visitors = np.append(np.arange(40_000), 40_000 + sessions)
    assert len(pc.unique(format_ip_addresses(many_visitors, 40_000, 0))) == len(many_visitors)


def test_impressions_add_attributed_clicks_and_change_no_other_event(site, tmp_path):
    arguments = {"parts": 2000, "events": 12_000, "days": 14, "servers": 2, "only_days": [0, 7]}
    logs = generate(tmp_path, **arguments, catalogue=None, impressions=True)
    shown, others, clicked_indices = {}, [], Counter()
    for event in read_events(logs):
        response_id = event.pop("recommendationId", None)
        if event.get("eventType") == "impression":
            assert response_id not in shown
            shown[response_id] = event["components"]
            continue
        others.append(event)
        if response_id:
            clicked_indices[shown[response_id].index(event["relatedComponent_componentId"])] += 1
    assert others == read_events(site[0] / path.relative_to(tmp_path) for path in logs)
    assert clicked_indices[0] > clicked_indices[1] > clicked_indices[4] > 0
    fields = {re.match(RECOMMENDATION_ID_PATTERN, key).group(1, 5) for key in shown}
    assert [len(set(values)) for values in zip(*fields, strict=True)] == [2, 3]
