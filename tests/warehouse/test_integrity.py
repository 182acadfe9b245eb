"""Corrupt warehouse files are detected, named, and rebuilt from the logs."""

import gzip
import os
import random
import shutil
from pathlib import Path

import pytest

from partrec.core.errors import PartrecError
from partrec.core.storage.local import LocalLocation
from partrec.warehouse import integrity
from partrec.warehouse.integrity import find_corrupt_paths, screen_files
from partrec.warehouse.store import Warehouse
from tests.workspaces import encode_json_lines, make_events


@pytest.fixture
def loaded_site(site):
    (site.directory / "catalogue.csv").write_text("componentId,maker\n0805,Vishay\n")
    site.write_log("a.json", encode_json_lines(make_events(30)) + b"oops\n")
    site.write_log("b.json", make_events(20, "2023-05-16") + make_events(5))
    site.load_logs()
    return site


def find_file(site, pattern):
    return min(Path(site.settings.paths.warehouse).glob(pattern))


def flip_bit(path, bit_index=800):
    content = bytearray(path.read_bytes())
    content[bit_index // 8] ^= 1 << bit_index % 8
    status = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def read_tables(site):
    files = site.run_query("SELECT * EXCLUDE (sourceId) FROM files ORDER BY file")
    return (
        site.read_stored_events(),
        files,
        site.run_query("FROM rejects"),
        site.run_query("FROM catalogue"),
    )


def test_every_bit_flip_is_detected(loaded_site):
    warehouse = Warehouse(loaded_site.settings.paths.warehouse)
    manifest, generator = warehouse.read_manifest(), random.Random(0)
    directories = {path.partition("/")[0] for path in manifest.list_paths()}
    assert directories == {"events", "spares", "catalogue", "rejects", "statistics"}
    for name in sorted(manifest.list_paths()):
        path = Path(warehouse.get_uri(name))
        for bit_index in generator.sample(range(8 * path.stat().st_size), 16):
            flip_bit(path, bit_index)
            assert find_corrupt_paths(warehouse, manifest) == {name}
            flip_bit(path, bit_index)

    path = find_file(loaded_site, "manifests/*")
    bit_count = 8 * path.stat().st_size
    for bit_index in [*range(120), *generator.sample(range(bit_count), 300), bit_count - 1]:
        flip_bit(path, bit_index)
        with pytest.raises(PartrecError):
            warehouse.read_manifest()
        flip_bit(path, bit_index)
    assert not find_corrupt_paths(warehouse, warehouse.read_manifest())


def test_the_header_is_verified_without_the_rest_of_the_manifest(loaded_site):
    warehouse = Warehouse(loaded_site.settings.paths.warehouse)
    path = find_file(loaded_site, "manifests/*")
    header_bit_count = 8 * (path.read_bytes().index(b"\n") + 1)
    for bit_index in random.Random(0).sample(range(header_bit_count), 100):
        flip_bit(path, bit_index)
        with pytest.raises(PartrecError):
            warehouse.read_header()
        flip_bit(path, bit_index)
    expected = warehouse.read_manifest().catalogue
    os.truncate(path, header_bit_count // 8)
    assert warehouse.read_header().catalogue == expected


def test_a_load_detects_a_write_that_keeps_the_size_and_time(loaded_site, monkeypatch):
    monkeypatch.setattr(integrity, "SCRUB_FILE_COUNT", 0)
    flip_bit(path := find_file(loaded_site, "events/*/*"))
    loaded_site.write_log("c.json", make_events(5, "2023-05-20"))
    assert f"recovered from missing or corrupt {path}" in loaded_site.load_logs()


def simulate_bit_rot(site, path):
    """Change the content of `path`, and return a manifest in which its signature is current."""
    flip_bit(path)
    warehouse = Warehouse(site.settings.paths.warehouse)
    manifest = warehouse.read_manifest()
    manifest.file_signatures = LocalLocation(warehouse.uri).list_signatures()
    return warehouse, manifest, str(path.relative_to(warehouse.uri))


def test_bit_rot_is_found_within_a_rotation(loaded_site, monkeypatch):
    monkeypatch.setattr(integrity, "SCRUB_FILE_COUNT", 1)
    monkeypatch.setattr(integrity, "invalidate_signature", lambda path: None)
    warehouse, manifest, name = simulate_bit_rot(loaded_site, find_file(loaded_site, "events/*/*"))
    results = []
    for _ in manifest.list_paths():
        warehouse.publish_manifest(manifest)
        results += screen_files(warehouse, manifest)
    assert results == [name]


def test_a_load_rebuilds_the_bit_rot_that_a_query_reports(loaded_site, monkeypatch):
    monkeypatch.setattr(integrity, "SCRUB_FILE_COUNT", 0)
    expected = read_tables(loaded_site)
    warehouse, manifest, name = simulate_bit_rot(loaded_site, find_file(loaded_site, "events/*/*"))
    warehouse.publish_manifest(manifest)
    assert not screen_files(warehouse, manifest)
    assert name in loaded_site.run_command("query", "FROM events").err
    loaded_site.load_logs()
    assert read_tables(loaded_site) == expected


def test_a_late_log_is_not_merged_with_bit_rot(loaded_site, monkeypatch):
    monkeypatch.setattr(integrity, "SCRUB_FILE_COUNT", 0)
    warehouse, manifest, name = simulate_bit_rot(loaded_site, find_file(loaded_site, "events/*/*"))
    warehouse.publish_manifest(manifest)
    loaded_site.write_log("late.json", make_events(5, start=100))
    assert name in loaded_site.load_logs_expecting_error()
    loaded_site.load_logs()
    assert loaded_site.count_rows() == 55


@pytest.mark.parametrize("corrupt_file", [flip_bit, truncate_file, Path.unlink])
def test_commands_report_a_corrupt_shard_and_the_next_run_rebuilds_it(loaded_site, corrupt_file):
    expected = read_tables(loaded_site)
    corrupt_file(path := find_file(loaded_site, "events/*/*"))
    for command in (["query", "FROM searches"], ["doctor"], ["dashboard", "--out", "out"]):
        code, out, err = loaded_site.run_command(*command)
        assert code == 1, command
        assert path.name in out + err and "partrec run" in out + err
    assert loaded_site.count_rows("files") == 2
    loaded_site.load_logs()
    assert read_tables(loaded_site) == expected
    loaded_site.check_output("doctor")


@pytest.mark.parametrize("pattern", ["spares/*/*", "catalogue/*", "rejects/*", "statistics/*"])
def test_run_recovers_from_other_corrupt_files(loaded_site, pattern):
    expected = read_tables(loaded_site)
    truncate_file(path := find_file(loaded_site, pattern))
    assert path.name in loaded_site.run_command("doctor").out
    loaded_site.write_log("empty.json", b"")
    loaded_site.load_logs()
    assert read_tables(loaded_site)[2:] == expected[2:]
    assert loaded_site.read_stored_events() == expected[0]
    loaded_site.check_output("doctor")


def test_run_rebuilds_from_a_log_that_has_grown(loaded_site):
    flip_bit(find_file(loaded_site, "events/date=2023-05-16/*"))
    loaded_site.write_log(
        "b.json", make_events(20, "2023-05-16") + make_events(5) + make_events(3, "2023-05-17")
    )
    loaded_site.load_logs()
    assert (loaded_site.count_rows(), loaded_site.count_rows("files")) == (53, 2)


def test_run_rebuilds_from_the_duplicates_of_a_compressed_log(site):
    log_path = site.write_log("a.json", make_events(30))
    site.load_logs()
    site.write_log("a.json.gz", gzip.compress(log_path.read_bytes()))
    log_path.unlink()
    site.load_logs()
    find_file(site, "events/*/*").unlink()
    site.load_logs()
    assert site.count_rows() == 30


def test_lost_events_need_an_explicit_discard_and_return_with_their_log(loaded_site, tmp_path):
    expected = read_tables(loaded_site)
    flip_bit(path := find_file(loaded_site, "events/date=2023-05-16/*"))
    shutil.move(loaded_site.directory / "logs/b.json", tmp_path / "b.json")
    message = loaded_site.load_logs_expecting_error()
    assert path.name in message and "b.json" in message
    assert "partrec doctor --discard-corrupt" in message
    assert "lacks 20 events" in loaded_site.run_command("doctor", "--discard-corrupt").err
    loaded_site.load_logs()
    assert (loaded_site.count_rows(), loaded_site.count_rows("files WHERE lost = 20")) == (30, 1)
    shutil.move(tmp_path / "b.json", loaded_site.directory / "logs/b.json")
    loaded_site.load_logs()
    assert read_tables(loaded_site) == expected


def test_forget_is_not_blocked_by_a_corrupt_shard(loaded_site):
    truncate_file(path := find_file(loaded_site, "events/date=2023-05-16/*"))
    loaded_site.check_output("forget", "--user", "u00002")
    assert not path.exists()
    loaded_site.load_logs()
    assert loaded_site.count_rows() == 40


def test_unmanaged_files_are_ignored_and_not_deleted(loaded_site):
    unmanaged_paths = [
        path.with_name(template.format(name=path.name, stem=path.stem, suffix=path.suffix))
        for path in (find_file(loaded_site, "manifests/*"), find_file(loaded_site, "events/*/*"))
        for template in ("{name}.bak", "{name}~", ".{name}.swp", "{stem} copy{suffix}", "notes.txt")
    ]
    for path in unmanaged_paths:
        path.write_text("unmanaged")
    loaded_site.write_log("c.json", make_events(5, start=100))
    loaded_site.load_logs()
    loaded_site.check_output("forget", "--user", "u00020")
    assert loaded_site.count_rows() == 50
    assert "ignored" in loaded_site.check_output("doctor")
    assert all(path.exists() for path in unmanaged_paths)


def test_deleting_a_corrupt_manifest_repeats_the_last_load(loaded_site):
    loaded_site.write_log("c.json", make_events(5, start=100))
    loaded_site.load_logs()
    flip_bit(path := find_file(loaded_site, "manifests/00000002.json"))
    assert f"{path} is corrupt" in loaded_site.load_logs_expecting_error()
    path.unlink()
    loaded_site.load_logs()
    assert loaded_site.count_rows() == 55
