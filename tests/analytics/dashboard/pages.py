"""Helpers that build a dashboard page and decode its embedded data."""

import itertools
import json
import re
from urllib.parse import quote_plus

from partrec.core.recommendation_ids import RequestKind, create_recommendation_id
from tests.workspaces import make_component, make_event


def build_page(site):
    site.check_output("dashboard", "--out", "page.html")
    return (site.directory / "page.html").read_text()


def parse_page_data(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def decode_table(trends, table):
    """Return {(min age, max age, *filter values, name): amount}. None means any filter value."""
    segments = list(itertools.product(*([None, *values] for values in trends["filters"].values())))
    table = trends["tables"][table]
    slices = (
        index
        for index, length in zip(table["views"], table["lengths"], strict=True)
        for _ in range(length)
    )
    amounts = {}
    for slice_index, label, amount in zip(slices, table["labels"], table["amounts"], strict=True):
        period, segment = divmod(slice_index, len(segments))
        amounts[
            *trends["periods"][period], *segments[segment], tuple(table["names"][label])
        ] = amount
    return amounts


def get_overall_amounts(trends, table):
    """Return a table's amounts by name, over all days and without filters."""
    overall_key = (0, trends["days"] - 1, None, None, None)
    return {
        key[-1]: amount
        for key, amount in decode_table(trends, table).items()
        if key[:-1] == overall_key
    }


def make_search_events(term, visitors, day="2023-05-15", repeat_count=1, **overrides):
    """Return `repeat_count` searches by each of `visitors`, every one with a click."""
    url = f"/search?q={quote_plus(term)}"
    return [
        make_event(
            5 * visitor, day, **{"refererURL": url, "searchId": f"{term}{repeat}", **overrides}
        )
        for visitor in visitors
        for repeat in range(repeat_count)
    ]


def make_impression_events(
    placement,
    visitors,
    day,
    *,
    shown_count=3,
    clicked_positions=(),
    arm="",
    kind=RequestKind.RECOMMENDATION,
    **overrides,
):
    """Return an impression for each of `visitors`, and their clicks on `clicked_positions`."""
    part_ids = [make_component(number)["componentId"] for number in range(shown_count)]
    events = []
    for visitor in visitors:
        response_id = create_recommendation_id("20230501-0123abcd", kind, arm, placement)
        fields = {"recommendationId": response_id, **overrides}
        impression = {"eventType": "impression", "componentIds": part_ids, "relatedComponent": None}
        events.append(make_event(5 * visitor, day, **impression, **fields))
        events += [
            make_event(
                5 * visitor + 1, day, relatedComponent=make_component(position - 1), **fields
            )
            for position in clicked_positions
        ]
    return events
