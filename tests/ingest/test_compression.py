import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
import zipfile

import pytest
import zstandard

from partrec.ingest.logs.compression import read_members
from tests.ingest.reading import read_log
from tests.workspaces import encode_json_lines, make_events

FIRST, SECOND = encode_json_lines(make_events(300)), encode_json_lines(make_events(300, start=300))
CODECS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
}


def create_zip(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def flip_byte(data, index):
    return data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]


@pytest.mark.parametrize("codec", CODECS)
def test_concatenated_streams_give_the_events_of_the_uncompressed_log(codec):
    result = read_log(CODECS[codec](FIRST) + CODECS[codec](SECOND))
    assert (result.read_count, result.quarantine_reason) == (600, "")
    assert result.get_column("eventId") == read_log(FIRST + SECOND).get_column("eventId")


@pytest.mark.parametrize("codec", CODECS)
def test_a_truncated_stream_yields_its_complete_records_and_one_reject(codec):
    result = read_log(CODECS[codec](FIRST) + CODECS[codec](SECOND)[:-200])
    search_ids = result.get_column("searchId")
    assert 300 <= len(search_ids) < 600
    assert search_ids == [f"search-{number}" for number in range(len(search_ids))]
    assert (len(result.rejects), result.quarantine_reason) == (1, "")


@pytest.mark.parametrize("codec", CODECS)
def test_a_corrupt_second_stream_quarantines_the_file(codec):
    result = read_log(CODECS[codec](FIRST) + flip_byte(CODECS[codec](SECOND), 1))
    assert result.quarantine_reason == f"its {codec} is corrupt; upload it again"


@pytest.mark.parametrize("codec", [*CODECS, "zip"])
def test_a_high_compression_ratio_needs_bounded_memory(codec, tmp_path):
    chunk = b" " * (1 << 20)
    content = CODECS[codec](chunk) * 64 if codec in CODECS else create_zip({"a": chunk * 64})
    (tmp_path / "log").write_bytes(content)
    tracemalloc.start()
    try:
        size = sum(len(block) for member in read_members(f"{tmp_path}/log") for block in member)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 64 << 20
    assert peak_bytes < 16 << 20


def test_every_log_in_a_zip_is_read():
    members = {"logs/": b"", "logs/a.json": FIRST.strip(), "logs/b.json.gz": gzip.compress(SECOND)}
    result = read_log(create_zip(members | {"__MACOSX/logs/._a.json": b"\0\5\x16\7"}))
    assert (result.read_count, result.rejects) == (600, [])
    assert result.get_column("sourceLine") == list(range(1, 601))


def test_a_truncated_or_corrupt_zip_is_quarantined():
    archive = create_zip({"a.json": FIRST})
    assert "zip is corrupt or truncated" in read_log(archive[:-100]).quarantine_reason
    assert "zip is corrupt or truncated" in read_log(flip_byte(archive, 500)).quarantine_reason


def test_other_containers_are_quarantined_with_their_cause():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.json"))
    assert "tar archive" in read_log(buffer.getvalue()).quarantine_reason
    assert (
        "save its events as CSV"
        in read_log(create_zip({"[Content_Types].xml": b""})).quarantine_reason
    )
    assert "Deflate" in read_log(create_zip({"a.json": FIRST}, zipfile.ZIP_BZIP2)).quarantine_reason
    assert "UTF-16" in read_log(FIRST.decode().encode("utf-16")).quarantine_reason
