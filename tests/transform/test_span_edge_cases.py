"""Days without views, an empty store, failed writes and overlapping runs of Transform."""

import errno
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from partrec.components import transform as transform_module
from partrec.core import examples as layout
from partrec.core.errors import TooFewEventsError
from partrec.transform import totals
from partrec.transform.encoded_ids import NULL_CODE
from partrec.transform.event_order import argsort_events
from partrec.transform.span_store import SpanStore
from tests.transform.test_incremental import (
    make_log,
    read_outputs,
    run_transform,
    run_without_aggregates,
)
from tests.workspaces import make_events

DAYS = [f"2023-05-{day}" for day in range(15, 19)]


def get_store(site):
    return SpanStore.from_paths(site.settings.paths)


def add_day(site, index, **overrides):
    """Ten views by two users of that day only."""
    site.write_log(f"{index}.json", make_events(10, DAYS[index], 10 * index, **overrides))


def update_examples(site):
    site.load_logs()
    return run_transform(site.settings, site.directory / "outputs")


def count_views(site):
    return sum(layout.read_summary(site.directory / "outputs" / "examples").row_counts.values())


def set_preprocessing_fn(site, expression, settings=""):
    (site.directory / "plugin.py").write_text(
        "import pyarrow as pa\nimport pyarrow.compute as pc\n"
        f"def preprocessing_fn(events):\n    return {expression}\n"
    )
    site.write_settings(f'paths.module = "plugin.py"\n{settings}')


@pytest.mark.parametrize("has_plugin", [False, True])
def test_days_without_views_add_nothing(site, tmp_path, has_plugin):
    if has_plugin:
        set_preprocessing_fn(site, "events", "transform.split_files = true")
    add_day(site, 0)
    update_examples(site)
    impressions = make_events(10, DAYS[1], 10, eventType="impression")
    robot_views = make_events(10, DAYS[2], 20, device={"browser": {"name": "Googlebot"}})
    sign_ins = make_events(10, DAYS[3], 30, relatedComponent=None)
    site.write_log("later.json", [*impressions, *robot_views, *sign_ins])
    assert update_examples(site).metrics["days"] == 4
    assert count_views(site) == 10
    assert read_outputs(site.directory / "outputs") == run_without_aggregates(site, tmp_path)


def test_preprocessing_fn_that_drops_every_row_gives_an_error(site):
    set_preprocessing_fn(site, "events.slice(0, 0)")
    add_day(site, 0)
    with pytest.raises(TooFewEventsError):
        update_examples(site)


def test_preprocessing_fn_may_move_events_before_1970(site, tmp_path):
    shifted = "pc.subtract(events['timestamp'], pa.scalar(2 * 10**15, pa.duration('us')))"
    set_preprocessing_fn(site, f"events.drop(['timestamp']).append_column('timestamp', {shifted})")
    for index in range(2):
        add_day(site, index)
        update_examples(site)
    outputs = read_outputs(site.directory / "outputs")
    assert (outputs["summary"].latest_time.year, count_views(site)) == (1959, 20)
    assert outputs == run_without_aggregates(site, tmp_path)


def test_preprocessing_fn_receives_a_column_that_one_day_lacks(site):
    add_day(site, 0)
    site.load_logs()
    (site.directory / "logs" / "0.json").unlink()
    expression = "events.filter(pc.is_null(events['campaign']))"
    set_preprocessing_fn(site, expression, 'privacy.keep = ["campaign"]')
    add_day(site, 1, campaign="test")
    update_examples(site)
    assert count_views(site) == 10


def test_forgetting_the_only_user_leaves_no_part_in_the_store(site):
    add_day(site, 0, user={"userId": "only"}, relatedComponent={"componentId": "secret-part"})
    update_examples(site)
    site.check_output("forget", "--user", "only")
    assert get_store(site).read_state().spans == []
    assert not any(b"secret-part" in f.read_bytes() for f in Path(get_store(site).uri).iterdir())
    add_day(site, 1)
    update_examples(site)
    components = pq.read_table(site.directory / "outputs" / "examples" / layout.COMPONENTS)
    assert len(components) == count_views(site) == 10


def test_tied_events_have_the_same_order_in_every_batch():
    """Format 1 has no line numbers. Counts are subtracted in other batches than they were added."""

    def order_first_visitor(other_count):
        times = np.append([5, 5], np.random.default_rng(other_count).integers(10, size=other_count))
        visitors = np.int32(np.arange(len(times)) >= 2)
        positions, item_pairs = np.full(len(times), NULL_CODE), np.zeros((len(times), 2), np.int32)
        return tuple(argsort_events(visitors, times, positions, item_pairs)[:2])

    assert set(map(order_first_visitor, range(0, 400, 20))) == {(0, 1)}


def fail_to_write_counts(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(totals.partitions, "add_changes", raise_disk_full)


def test_failed_runs_do_not_accumulate_files(site, monkeypatch):
    add_day(site, 0)
    fail_to_write_counts(monkeypatch)
    for _ in range(2):
        with pytest.raises(OSError, match="No space"):
            update_examples(site)
    assert len(list(Path(get_store(site).uri).glob("span-*"))) <= 1


def test_forget_deletes_the_user_when_the_counts_cannot_be_written(site, monkeypatch):
    for index in range(2):
        add_day(site, index)
    update_examples(site)
    fail_to_write_counts(monkeypatch)
    site.run_command("forget", "--user", "u00000")
    pseudonym = site.key.pseudonymize("u00000").encode()
    assert not any(pseudonym in f.read_bytes() for f in Path(get_store(site).uri).iterdir())


def test_expiry_of_a_large_day_retains_the_totals(site, monkeypatch):
    site.write_log(
        "all.json", [e for day in range(1, 5) for e in make_log(random.Random(day), day)]
    )
    monkeypatch.setattr(totals, "PARTITION_EVENTS", 40)
    update_examples(site)
    site.write_settings("retention.event_days = 28")
    site.load_logs()
    state = get_store(site).read_state()
    assert len(state.spans) < 4
    assert state.totals


def test_a_run_completes_although_another_updates_the_store(site, monkeypatch):
    add_day(site, 0)
    site.load_logs()
    select_counts = transform_module.select_counts

    def overlap_and_select_counts(*arguments, **options):
        monkeypatch.setattr(transform_module, "select_counts", select_counts)
        site.write_settings("transform.min_rows = 3")
        run_transform(site.settings, site.directory / "later-outputs")
        return select_counts(*arguments, **options)

    monkeypatch.setattr(transform_module, "select_counts", overlap_and_select_counts)
    run_transform(site.settings, site.directory / "outputs")
    assert count_views(site) == 10
