import os

from partrec.core import checksums


def test_cache_reads_a_file_once_until_it_changes(tmp_path, monkeypatch):
    content, read_paths, hash_mapped_file = bytes(1 << 20), [], checksums._hash_mapped_file
    monkeypatch.setattr(
        checksums, "_hash_mapped_file", lambda p: read_paths.append(p) or hash_mapped_file(p)
    )
    (path := tmp_path / "original").write_bytes(content)
    os.utime(path, ns=(0, 0))
    expected = dict.fromkeys(["link", "original"], checksums.hash_bytes(content))
    with checksums.cache_checksums():
        checksums.hash_directory(tmp_path)
        os.link(path, tmp_path / "link")
        with checksums.cache_checksums():
            assert checksums.hash_directory(tmp_path) == expected
        assert read_paths == [path]
        path.write_bytes(content[:-1] + b"x")
        assert checksums.find_corrupt_file(tmp_path, expected) == "link"


def test_corruption_that_keeps_the_timestamp_is_found_after_the_block(tmp_path):
    (path := tmp_path / "file").write_bytes(bytes(1 << 20))
    os.utime(path, ns=(0, 0))
    with checksums.cache_checksums():
        expected = checksums.hash_directory(tmp_path)
    path.write_bytes(b"x" * (1 << 20))
    os.utime(path, ns=(0, 0))
    assert checksums.find_corrupt_file(tmp_path, expected) == "file"
