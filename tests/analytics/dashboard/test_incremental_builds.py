"""Builds that reuse aggregates, against full builds."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from partrec.analytics.dashboard import activity_aggregates
from partrec.analytics.dashboard.aggregate_store import get_aggregates_uri, remove_stale_aggregates
from partrec.analytics.dashboard.event_source import EventSource
from partrec.analytics.dashboard.paths import delete_dashboard
from partrec.core import storage
from partrec.core.experiments import Experiment
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.bundle.registry_state import StateStore
from tests.analytics.dashboard.builds import FIRST_DAY, DashboardWarehouse, format_day
from tests.catalogue.alternatives.parts import create_capacitor
from tests.catalogue.stores import build_store
from tests.kills import kill_after_operations
from tests.leaks import find_leaks

EXPERIMENT = Experiment(1, None, 50, "salt", datetime(2023, 5, 1, tzinfo=UTC))
CHANGES = ("next_day", "late_log", "correction", "retention", "forget", "settings", "catalogue")


def push_catalogue(warehouse, directory, part_id):
    store = build_store(directory, [create_capacitor(part_id)])
    Registry(warehouse.paths.registry).push_catalogue(str(store), part_id)


class RandomSite:
    def __init__(self, directory, seed):
        self.directory, self.rng = directory, np.random.default_rng(seed)
        self.warehouse = DashboardWarehouse(directory / "data")
        self.settings = {"min_visitors": 2, "click_rate_days": 7}
        self.events = {}
        self.publish_events({offset: self.create_events(offset) for offset in (0, 15, 43, 46)})
        StateStore(self.warehouse.paths.registry).commit(
            lambda state, _: replace(state, experiments=[EXPERIMENT])
        )

    def create_events(self, offset):
        events = []
        for user, response in self.rng.integers((8, 40), size=(15, 2)):
            event = {
                "user_userId": f"user{user}" if self.rng.random() < 0.6 else None,
                "sessionId": f"session{user}-{self.rng.integers(3)}",
                "ip": f"ip{self.rng.integers(20)}",
                "searchId": str(self.rng.integers(99)),
                "searchText": f"term{self.rng.integers(4)}",
                "geoIp_countryName": f"country{user % 2}",
                "relatedComponent_componentId": f"part{self.rng.integers(3)}",
                # Ids recur, so that clicks and impressions have counterparts on other days.
                "recommendationId": f".h.1{'ab'[response % 2]}.home.{response:016x}",
            }
            if event["user_userId"]:
                event["relatedComponent_maker"] = f"maker-of-user{user}"
            if offset >= 43 and self.rng.random() < 0.4:
                event |= {"eventType": "impression", "componentIds": '["part0","part1"]'}
            events.append(event)
        return events

    def publish_events(self, events_by_offset):
        self.events = {x: y for x, y in (self.events | events_by_offset).items() if y}
        self.warehouse.publish_offsets(events_by_offset)

    def apply_change(self, change):
        offsets = sorted(self.events)
        if change == "next_day":
            self.publish_events({offsets[-1] + 1: self.create_events(offsets[-1] + 1)})
        elif change == "late_log":
            offset = offsets[-1] - int(self.rng.integers(9))
            self.publish_events({offset: self.events.get(offset, []) + self.create_events(offset)})
        elif change == "correction":
            offset = self.rng.choice(offsets)
            self.publish_events({offset: self.create_events(offset)})
        elif change == "retention":
            self.publish_events({offsets[0]: []})
            self.purge()
        elif change == "forget":
            user = f"user{self.rng.integers(8)}"
            self.publish_events(
                {
                    offset: [event for event in events if event["user_userId"] != user]
                    for offset, events in self.events.items()
                    if any(event["user_userId"] == user for event in events)
                }
            )
            assert find_leaks(self.get_aggregates_path(), [f"maker-of-{user}"])
            self.purge()
            assert not find_leaks(self.get_aggregates_path(), [f"maker-of-{user}"])
        elif change == "settings":
            self.settings |= {"min_visitors": 3, "days": int(self.rng.integers(20, 50))}
        else:
            push_catalogue(self.warehouse, self.directory / "catalogue", "term1")

    def get_aggregates_path(self):
        return Path(get_aggregates_uri(self.warehouse.paths))

    def purge(self):
        delete_dashboard(self.warehouse.paths)
        remove_stale_aggregates(self.warehouse.paths, self.warehouse.warehouse.read_manifest())

    def kill_build(self):
        """Fail every write and removal from a random one on, and corrupt a random file."""
        with kill_after_operations(self.rng.integers(20)):
            self.warehouse.build_trends(**self.settings)
        path = self.rng.choice(sorted(self.get_aggregates_path().iterdir()))
        path.write_bytes(path.read_bytes()[:-1])

    def build_without_aggregates(self):
        copy = DashboardWarehouse(self.directory / "copy")
        for name in ("warehouse", "registry"):
            source, target = (getattr(x.paths, name) for x in (self.warehouse, copy))
            storage.remove(target)
            shutil.copytree(source, target)
        trends = copy.build_trends(**self.settings)
        shutil.rmtree(copy.paths.data)
        return trends


@pytest.mark.parametrize("seed", [0])
def test_random_changes_and_kills_give_the_figures_of_a_full_build(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(activity_aggregates, "MAX_CELLS", 40)
    site = RandomSite(tmp_path, seed)
    site.warehouse.build_trends(**site.settings)
    for changes in np.array_split(site.rng.permutation(CHANGES), 3):
        for change in changes:
            site.apply_change(change)
            site.kill_build()
        trends = site.warehouse.build_trends(**site.settings)
        assert trends == site.build_without_aggregates(), changes
    assert trends["isTruncated"] and trends["clickRates"]["placement"]
    assert trends["experiments"][0]["arms"] and trends["unmetDemand"]["terms"]


def create_searches(term):
    return [{"ip": f"ip{n}", "searchId": "1", "searchText": term} for n in range(5)]


def test_each_change_reads_and_deletes_only_what_it_touches(tmp_path, monkeypatch):
    warehouse, read_days, open_engine = DashboardWarehouse(tmp_path), set(), EventSource.open_engine

    def record_days(source, days):
        read_days.update(day - FIRST_DAY.toordinal() for day in days)
        return open_engine(source, days)

    def list_read_days(**settings):
        read_days.clear()
        warehouse.build_trends(**settings)
        return sorted(read_days)

    monkeypatch.setattr(EventSource, "open_engine", record_days)
    warehouse.publish_offsets({offset: create_searches(f"day{offset}") for offset in (0, 20, 60)})
    assert list_read_days() == [0, 20, 60]
    warehouse.publish_offsets({61: create_searches("next"), 20: create_searches("corrected")})
    assert list_read_days() == [20, 61]
    assert not find_leaks(Path(warehouse.paths.aggregates), ["day20"])
    assert list_read_days(days=50) == list_read_days() == []
    push_catalogue(warehouse, tmp_path / "catalogue", "next")
    assert list_read_days() == []

    warehouse.publish_days({format_day(0): []})
    temp_path = Path(get_aggregates_uri(warehouse.paths), ".abandoned")
    temp_path.write_text("day0")
    remove_stale_aggregates(warehouse.paths, warehouse.warehouse.read_manifest())
    assert not find_leaks(Path(warehouse.paths.aggregates), ["day0"])
    assert list_read_days() == []
    assert list_read_days(min_visitors=6) == [20, 60, 61]


def test_remote_build_downloads_only_the_catalogue_files_that_it_searches(bucket, tmp_path):
    def list_unmet_terms():
        trends = warehouse.build_trends()
        names = trends["tables"]["terms"]["names"]
        return [names[term["label"]][0] for term in trends["unmetDemand"]["terms"]]

    def list_segments():
        uris = [uri for uri in bucket.get_requests("download") if "/catalogues/" in uri]
        bucket.calls.clear()
        return {uri.split("/catalogues/")[1].split("/")[1] for uri in uris}

    warehouse = DashboardWarehouse(f"{bucket.uri}/data")
    warehouse.publish_offsets({0: create_searches("zq81"), 1: create_searches("xw55")})
    push_catalogue(warehouse, tmp_path / "first", "zq81")
    assert any("/alternatives/" in uri for uri in bucket.read_objects())
    assert list_unmet_terms() == ["xw55"]
    assert list_segments() & {"search", "alternatives"} == {"search"}

    warehouse.publish_offsets({2: create_searches("xw55")})
    assert (list_unmet_terms(), list_segments()) == (["xw55"], {"parts.json"})
    push_catalogue(warehouse, tmp_path / "second", "xw55")
    assert list_unmet_terms() == ["zq81"]
