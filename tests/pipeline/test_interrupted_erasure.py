"""A `forget` that is killed leaves no personal data in the temporary directory."""

import tempfile

from tests.pipeline.buckets import BucketWorkspace
from tests.workspaces import make_events


def test_no_temporary_file_has_a_name_during_any_transfer(bucket, tmp_path, monkeypatch):
    site = BucketWorkspace(tmp_path / "site", bucket)
    site.write_log("a.json", make_events(400))
    site.check_output("run")
    temp_directory = tmp_path / "temp"
    temp_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    listings = []

    def list_temp_files():
        """These are the files that a kill at this moment would leave."""
        listings.append([path.name for path in temp_directory.rglob("*") if path.is_file()])

    for operation in ("upload", "download"):
        for _ in range(500):
            bucket.run_before(operation, list_temp_files)
    site.check_output("export", "--user", "u00003")
    assert "history from 1 retained model" in site.check_output("forget", "--user", "u00003")
    assert 20 < len(listings) < 500
    assert {name for listing in listings for name in listing} == {".lock"}
    assert not site.find_leaked_secrets([site.key.pseudonymize("u00003")])
