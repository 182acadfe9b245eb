"""After any sequence of changes and kills, Transform's outputs equal those of a first run."""

import random
import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace
from pyarrow import feather

from partrec.components import beam_tasks
from partrec.components import transform as transform_module
from partrec.core import examples as layout
from partrec.recommender.model.counting import PAIRS
from partrec.recommender.model.counts import Counts, flatten_tables
from partrec.recommender.model.coview_selection import build_coviews
from partrec.transform import count_selection, totals
from partrec.transform.event_ids import _ACCOUNT_SEED, hash_ids
from partrec.transform.history_reader import HistoryReader
from partrec.transform.span_store import SpanStore
from partrec.warehouse.store import Snapshot, Warehouse
from tests.kills import kill_after_operations
from tests.workspaces import Workspace

_AGE_OF_DAY_0 = 30  # retention counts from today
USERS = [f"user-{number}" for number in range(6)]


def make_log(rng, day, event_count=40, item_count=12):
    """Sessions and addresses recur across days and gain accounts, so that days interact."""

    def make_event():
        items = [f"p{rng.randrange(item_count) + day}" for _ in range(3)]
        user = rng.choice(USERS) if rng.random() < 0.15 else None
        event_type = rng.choice([None] * 6 + ["order", "download", "compare"])
        return {
            "date": str(date.today() - timedelta(_AGE_OF_DAY_0 - day)),
            "time": f"{rng.randrange(24):02d}:{rng.randrange(60):02d}:{rng.randrange(60):02d}",
            "sessionId": f"session-{rng.randrange(12) + 3 * day}" if rng.random() < 0.95 else None,
            "ip": f"192.0.2.{rng.randrange(40)}" if rng.random() < 0.8 else None,
            "user": {"userId": user},
            "eventType": event_type,
            "components": items[1:] if event_type == "compare" else None,
            "refererURL": rng.choice([None, "/s?q=relay", "/s?q=fuse"]),
            "application": {"radiationMinimum": rng.choice([None, 100, 300])},
            "originalComponent": {"componentId": rng.choice([None, items[1]])},
            "relatedComponent": {"componentId": items[0], "maker": rng.choice([None, "A", "B"])},
        }

    return [make_event() for _ in range(event_count)]


def run_transform(settings, directory):
    """Call the step on the latest version of the warehouse. Returns its report."""
    shutil.rmtree(directory, ignore_errors=True)
    uris = {name: str(directory / name) for name in ("snapshot", "examples", "parts")}
    Snapshot(Warehouse(settings.paths.warehouse).read_header().version).write(uris["snapshot"])
    sections = {name: getattr(settings, name) for name in ("paths", "privacy", "transform", "beam")}
    return transform_module.transform(**uris, **sections)


def run_without_aggregates(site, directory):
    settings, data = site.settings, directory / "data"
    shutil.rmtree(data, ignore_errors=True)
    shutil.copytree(settings.paths.warehouse, data / "warehouse")
    paths = replace(settings.paths, data=str(data))
    run_transform(replace(settings, paths=paths), directory / "full")
    return read_outputs(directory / "full")


def read_outputs(directory):
    examples = directory / "examples"
    histories = layout.read_histories(examples, *layout.SPLITS)
    arrays = flatten_tables(Counts.load(examples).tables) | vars(histories)
    signals = arrays.pop("signals")
    tables = {name: pq.read_table(examples / name) for name in (layout.COMPONENTS, layout.VISITORS)}
    tables |= vars(signals) | {"users": feather.read_table(examples / layout.USERS)}
    return {
        "summary": layout.read_summary(examples),
        **{name: values.tolist() for name, values in arrays.items()},
        **{name: table.to_pylist() for name, table in tables.items()},
    }


@pytest.mark.parametrize("seed", range(2))
def test_random_changes_give_the_result_of_a_first_run(site, tmp_path_factory, monkeypatch, seed):
    rng, directory = random.Random(seed), tmp_path_factory.mktemp("outputs")
    days, settings = [1, 2, 3], {}
    for day in days:
        site.write_log(f"{day}.json", make_log(rng, day))

    def add_day():
        days.append(days[-1] + 1)
        site.write_log(f"{days[-1]}.json", make_log(rng, days[-1]))

    def add_late_log():
        site.write_log(f"late-{rng.random()}.json", make_log(rng, rng.choice(days), 10))

    def correct_log():
        path = site.directory / "logs" / f"{rng.choice(days)}.json"
        path.write_text(path.read_text().replace('"p', '"q', 5))

    def change_setting():
        name = rng.choice(["transform.history_days", "transform.min_rows", "privacy.min_people"])
        settings[name] = rng.randrange(2, 5)

    def expire_days():
        settings["retention.event_days"] = _AGE_OF_DAY_0 - 2

    def forget_user():
        site.check_output("forget", "--user", rng.choice(USERS))

    def corrupt_file():
        store = SpanStore.from_paths(site.settings.paths)
        path = Path(store.uri, rng.choice(store.read_state().list_files()).name)
        path.write_bytes(path.read_bytes()[:-40] + b"?" * 40)

    changes = [add_late_log, correct_log, change_setting, expire_days, forget_user, corrupt_file]
    changes += [add_day] * 2
    for change in [add_day, *rng.sample(changes, len(changes))]:
        change()
        site.write_settings("".join(f"{name} = {value}\n" for name, value in settings.items()))
        site.load_logs()
        with monkeypatch.context() as patch:
            if rng.random() < 0.3:  # partitions, and a full count as the shards double
                patch.setattr(totals, "PARTITION_EVENTS", 100)
            with kill_after_operations(rng.randrange(12)):
                run_transform(site.settings, directory / "a")
            run_transform(site.settings, directory / "a")
        assert read_outputs(directory / "a") == run_without_aggregates(
            site, directory
        ), change.__name__


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    """A workspace of 20 days, and the outputs of its first Transform."""
    site, rng = Workspace(tmp_path_factory.mktemp("month")), random.Random(5)
    site.write_log("all.json", [e for day in range(1, 21) for e in make_log(rng, day, 60)])
    site.load_logs()
    run_transform(site.settings, site.directory / "outputs")
    return site, site.directory / "outputs" / "examples"


def test_counts_equal_those_of_all_histories(month):
    site, examples = month
    histories = layout.read_histories(examples, *layout.SPLITS)
    people = pq.read_table(examples / layout.VISITORS)["person"].to_numpy()
    stored = Counts.load(examples)
    expected = Counts.from_histories(histories, people, stored.item_count)
    for name, table in expected.tables.items():
        if "people" in table.columns and name != "items":
            table = table.select_rows(table["people"] >= 2)
        assert len(table)
        np.testing.assert_equal(vars(stored.tables[name]), vars(table))
    assert len(set(people[people >= 0])) > len(USERS)


def test_beam_jobs_over_partitions_give_the_same_outputs(month, tmp_path, monkeypatch):
    site, examples = month
    for module in (totals, beam_tasks):
        monkeypatch.setattr(module, "PARTITION_EVENTS", 300)
    assert run_without_aggregates(site, tmp_path) == read_outputs(examples.parent)
    assert len(list(tmp_path.glob("data/aggregates/transform/counts-*"))) == 8


def test_a_sample_and_the_streamed_partitions_are_all_the_histories(month, monkeypatch):
    def list_histories(histories):
        rows = zip(histories.offsets[:-1], histories.offsets[1:], strict=True)
        columns = histories.item_indices, histories.times, histories.split_indices
        return [[column[start:end].tolist() for column in columns] for start, end in rows]

    reader = HistoryReader.open(month[1])
    monkeypatch.setattr(totals, "PARTITION_EVENTS", 100)
    sample = reader.read_sample(layout.SampleRequest(100))
    partitions = list(map(list_histories, sample.iterate_others(np.random.default_rng(0))))
    expected = list_histories(reader.read_sample(layout.ALL_HISTORIES).histories)
    assert len(partitions) > 1
    assert sorted(sum(partitions, list_histories(sample.histories))) == sorted(expected)


def test_restricted_counts_equal_those_of_the_retained_histories(month):
    histories = layout.read_histories(month[1], *layout.SPLITS)
    visitors = pq.read_table(month[1] / layout.VISITORS)
    retained = histories.select_splits(layout.TRAIN, layout.UNQUALIFIED)
    counts, expected = (
        Counts.from_histories(selected, visitors["person"].to_numpy(), 50)
        for selected in (histories, retained)
    )
    assert counts.compute_checksum() != expected.compute_checksum()
    actual = counts.restrict(histories, retained, visitors)
    np.testing.assert_equal(flatten_tables(actual.tables), flatten_tables(expected.tables))


def test_selection_of_pairs_retains_every_served_neighbour(month, tmp_path, monkeypatch):
    site, examples = month
    monkeypatch.setattr(count_selection, "MIN_RETAINED_NEIGHBOURS", 3)
    monkeypatch.setattr("partrec.recommender.model.coview_selection.MAX_NEIGHBOURS", 3)
    run_transform(site.settings, tmp_path)
    selected, complete = Counts.load(tmp_path / "examples"), Counts.load(examples)
    assert len(selected.tables[PAIRS]) < len(complete.tables[PAIRS]) / 2
    np.testing.assert_equal(vars(build_coviews(selected, 2)), vars(build_coviews(complete, 2)))


def test_only_changed_days_and_their_people_are_read_again(site, tmp_path_factory, monkeypatch):
    directory, counted_visits = tmp_path_factory.mktemp("outputs"), []
    count_visits = totals.partitions.count_visits

    def record_visits(batch, *arguments):
        counted_visits.append(len(batch.visitors))
        return count_visits(batch, *arguments)

    def write_visit(name, day, user, items):
        events = [
            {"date": f"2023-05-0{day}", "relatedComponent": {"componentId": i}} for i in items
        ]
        site.write_log(name, [event | {"user": {"userId": user}} for event in events])

    def update():
        """Returns the number of days that were rebuilt, and of the visits that were counted."""
        site.load_logs()
        counted_visits.clear()
        metrics = run_transform(site.settings, directory).metrics
        return metrics["days"] - metrics["reused_days"], sum(counted_visits)

    monkeypatch.setattr(totals.partitions, "count_visits", record_visits)
    for day in range(1, 6):
        write_visit(f"{day}.json", day, USERS[day], "mn")
    assert update() == (5, 5)
    assert update() == (0, 0)
    write_visit("6.json", 6, USERS[1], "ab")  # new ids, which sort before the stored ones
    assert update() == (1, 1 + 2)
    write_visit("late.json", 3, USERS[0], "mn")
    assert update() == (1, 1 + 2)
    site.write_settings("privacy.min_people = 3\ntransform.test_percent = 30")
    assert update() == (0, 0)
    site.write_settings("transform.history_days = 5")
    assert update() == (0, 2 + 1)

    pseudonym = site.key.pseudonymize(USERS[3])
    traces = pseudonym.encode(), hash_ids(pa.array([pseudonym]), _ACCOUNT_SEED).tobytes()

    def count_files_with_traces():
        files = Path(site.settings.paths.aggregates).glob("transform/*.arrow")
        return sum(any(trace in file.read_bytes() for trace in traces) for file in files)

    site.load_logs()  # which deletes superseded files
    assert count_files_with_traces() == 3  # the span, the identities and the users
    site.check_output("forget", "--user", USERS[3])
    assert count_files_with_traces() == 0
    assert update() == (1, 1)
