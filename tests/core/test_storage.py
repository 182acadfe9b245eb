import gzip
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from partrec.core import storage
from partrec.core.errors import SettingsError
from partrec.core.storage import gcs
from tests.fakes.rest import DISCONNECT

LARGE = random.Random(0).randbytes(9 << 20)  # too large for a single-request upload


@pytest.fixture(autouse=True)
def _shorten_backoff(monkeypatch):
    monkeypatch.setattr(gcs, "RETRY", gcs.RETRY.with_delay(0.001, 0.001).with_deadline(5))
    # Transfers have a separate retry loop, which adds up to a second of jitter.
    monkeypatch.setattr("google.resumable_media._helpers.calculate_retry_wait", lambda *_: (0, 0))


@pytest.fixture(params=["directory", "bucket"])
def root(request, tmp_path):
    if request.param == "directory":
        return str(tmp_path / "root")
    bucket = request.getfixturevalue("bucket")
    bucket.page_size, bucket.empty_pages = 2, True
    return f"{bucket.uri}/root"


def test_a_directory_excludes_siblings_that_share_its_prefix(root):
    names = [".hidden", "a b#?%2F[*].json", "deep/er/é", "x", "y"]
    for name in (*(f"model/{name}" for name in names), "model2/file", "models"):
        storage.write_bytes(f"{root}/{name}", name.encode())
    assert storage.list_files(f"{root}/model") == names
    assert storage.list_directory(f"{root}/model") == [names[1], "deep", "x", "y"]
    assert list(storage.list_file_versions(f"{root}/model/")) == names[1:]
    assert storage.read_bytes(f"{root}/model/{names[1]}") == f"model/{names[1]}".encode()
    assert storage.exists(f"{root}/model") and not storage.is_file(f"{root}/model")
    assert not storage.exists(f"{root}/mode")
    assert storage.list_directory(f"{root}/models") == []
    for _ in range(2):
        storage.remove(f"{root}/model")
    assert storage.list_files(root) == ["model2/file", "models"]


def test_a_missing_path_lists_as_empty_and_raises_on_read(root, tmp_path):
    assert storage.list_directory(root) == storage.list_files(root) == []
    for read in (storage.read_bytes, storage.open_reader, storage.get_file_version):
        with pytest.raises(FileNotFoundError):
            read(f"{root}/none")
    for target in (f"{root}/copy", str(tmp_path / "copy")):
        with pytest.raises(FileNotFoundError):
            storage.copy_file(f"{root}/none", target)
        assert not storage.exists(target)


def test_a_write_that_fails_leaves_the_old_file(root):
    storage.write_bytes(f"{root}/file", b"old")
    with pytest.raises(ZeroDivisionError), storage.open_writer(f"{root}/file") as file:
        file.write(b"new")
        file.write(1 // 0)
    assert storage.read_bytes(f"{root}/file") == b"old"


def test_files_that_a_manifest_may_reference_are_fsynced(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.pread(file.fileno(), 100, 0)))
    storage.write_bytes(f"{tmp_path}/a", b"written")
    (tmp_path / "b").write_bytes(b"linked")
    storage.copy_file(f"{tmp_path}/b", f"{tmp_path}/c")
    with storage.open_output_directory(f"{tmp_path}/d") as directory:
        (directory / "e").write_bytes(b"saved by a library")
    with storage.open_writer(f"{tmp_path}/f", durable=False) as file:
        file.write(b"temporary")
    with storage.open_output_directory(str(tmp_path)):  # not empty, so not synced
        pass
    assert synced == {b"written", b"linked", b"saved by a library"}


def test_exactly_one_concurrent_exclusive_write_succeeds(root):
    def try_write(number):
        try:
            storage.write_bytes(f"{root}/state", b"%d" % number, exclusive=True)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        [winner] = [number for number, won in enumerate(pool.map(try_write, range(6))) if won]
    assert storage.read_bytes(f"{root}/state") == b"%d" % winner


def test_reading_and_seeking_agree_with_the_bytes(root):
    content, rng = LARGE[:300_000], random.Random(1)
    storage.write_bytes(f"{root}/file", content)
    with storage.open_reader(f"{root}/file") as file:
        assert file.seek(0, os.SEEK_END) == len(content)
        for _ in range(20):
            start = position = file.seek(rng.randrange(len(content)))
            for length in rng.choices([1, 5000, 90_000], k=3):
                assert file.read(length) == content[position : position + length]
                position += length
        file.seek(start)
        assert file.read() == content[start:]


@pytest.mark.parametrize("content", [b"this writer", LARGE], ids=["small", "large"])
def test_an_exclusive_write_does_not_overwrite_a_concurrent_write(bucket, content):
    uri = f"{bucket.uri}/state"
    if content is LARGE:
        bucket.run_before("upload", lambda: None)  # lets the resumable upload start
    bucket.run_before("upload", lambda: bucket.put(uri, b"other writer"))
    with pytest.raises(FileExistsError):
        storage.write_bytes(uri, content, exclusive=True)
    assert bucket.get(uri) == b"other writer"


@pytest.mark.parametrize("status", [503, DISCONNECT])
def test_an_exclusive_write_succeeds_if_its_response_is_lost(bucket, status):
    bucket.fail_requests("upload", status, after_handling=True)
    storage.write_bytes(f"{bucket.uri}/state", b"this writer", exclusive=True)
    assert len(bucket.get_requests("upload")) == 2
    with pytest.raises(FileExistsError):
        storage.write_bytes(f"{bucket.uri}/state", b"this writer", exclusive=True)


def test_transient_failures_are_retried(bucket):
    operations = ("upload", "copy", "list", "get", "download", "delete")
    for operation in operations:
        bucket.fail_requests(operation, 429, 503, 408, DISCONNECT)
    storage.write_bytes(f"{bucket.uri}/a/file", LARGE)
    storage.copy_directory(f"{bucket.uri}/a", f"{bucket.uri}/b")
    with storage.open_reader(f"{bucket.uri}/b/file") as file:
        assert file.read() == LARGE
    storage.remove(f"{bucket.uri}/a")
    assert list(bucket.read_objects()) == [f"{bucket.uri}/b/file"]
    assert all(len(bucket.get_requests(operation)) > 4 for operation in operations)


def test_a_request_that_times_out_is_retried(bucket, monkeypatch):
    send = gcs.get_client()._http.request
    monkeypatch.setattr(
        gcs.get_client()._http, "request", lambda *a, **k: send(*a, **k | {"timeout": 0.3})
    )
    bucket.fail_requests("upload", 500, after_handling=True, delay=60)
    storage.write_bytes(f"{bucket.uri}/state", b"this writer", exclusive=True)
    assert bucket.get(f"{bucket.uri}/state") == b"this writer"


def test_persistent_failures_name_the_bucket_and_not_the_file(bucket, monkeypatch):
    uri = f"{bucket.uri}/logs/198.18.0.1.json"
    monkeypatch.setattr(gcs, "RETRY", gcs.RETRY.with_deadline(0.01))
    bucket.fail_requests("get", *[503] * 1000)
    with pytest.raises(OSError, match=r"\] gs://parts failed with ServiceUnavailable$"):
        storage.is_file(uri)
    bucket.buckets["parts"].denied = {"storage.objects.get"}
    with pytest.raises(PermissionError, match=r"\] access to gs://parts was denied$"):
        storage.read_bytes(uri)
    with pytest.raises(SettingsError, match="no bucket gs://prats"):
        storage.list_directory("gs://prats/data")


def test_a_missing_gcp_extra_is_reported_with_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, gcs.__name__)
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)
    with pytest.raises(SettingsError, match=r"pip install .*gcp"):
        storage.exists("gs://parts/data")


def test_a_copy_between_buckets_is_server_side(bucket):
    bucket.rewrite_bytes = 4
    bucket.put(f"{bucket.uri}/a/file", b"several rewrites")
    storage.copy_directory(f"{bucket.uri}/a", f"{bucket.add_bucket('other')}/b")
    assert bucket.get("gs://other/b/file") == b"several rewrites"
    assert {call.operation for call in bucket.calls} == {"list", "copy"}


def test_duplicate_files_are_transferred_once_and_excluded_files_never(bucket):
    uri, contents = f"{bucket.uri}/model", {"a/parts": b"1", "a/users": b"2", "logs/day": b"3"}
    with storage.open_output_directory(uri) as directory:
        for name, content in contents.items():
            storage.write_bytes(f"{directory}/{name}", content)
        storage.copy_file(f"{directory}/a/parts", f"{directory}/b/parts")
    with storage.open_input_directory(uri, excluded=("logs",)) as directory:
        actual = {
            name: (directory / name).read_bytes() for name in storage.list_files(str(directory))
        }
    assert actual == {"a/parts": b"1", "a/users": b"2", "b/parts": b"1"}
    assert (len(bucket.get_requests("upload")), len(bucket.get_requests("download"))) == (3, 2)


def test_a_read_never_mixes_two_generations(bucket):
    uri = f"{bucket.uri}/log"
    bucket.put(uri, b"a" * 100_000)
    with storage.open_reader(uri) as file:
        file.read(10)
        bucket.put(uri, b"b" * 100_000)
        with pytest.raises(FileNotFoundError):
            file.read()


def test_a_file_uploaded_with_gzip_encoding_can_be_read(bucket):
    uri, content = f"{bucket.uri}/log", LARGE[:50_000]
    bucket.put(uri, gzip.compress(content), contentEncoding="gzip")
    assert storage.read_bytes(uri) == content
    with storage.open_reader(uri) as file:
        assert gzip.decompress(file.read()) == content


def test_versions_need_one_list_request_and_depend_on_content(bucket):
    for name, content in {"": b"", "web/": b"", "web/a": b"1", "b": b"1", "c": b"2"}.items():
        bucket.put(f"{bucket.uri}/logs/{name}", content)
    versions = storage.list_file_versions(f"{bucket.uri}/logs")
    assert len(bucket.calls) == 1
    assert list(versions) == ["b", "c", "web/a"]
    assert versions["web/a"] == storage.get_file_version(f"{bucket.uri}/logs/b") != versions["c"]


def test_a_forked_child_creates_a_new_client(bucket):
    parent_client = gcs.get_client()
    storage.write_bytes(f"{bucket.uri}/file", b"shared")
    if not (child := os.fork()):
        try:
            storage.copy_file(f"{bucket.uri}/file", f"{bucket.uri}/copy")
            os._exit(gcs.get_client() is parent_client)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert bucket.get(f"{bucket.uri}/copy") == b"shared"
