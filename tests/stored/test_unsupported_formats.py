"""Each command rejects data in an unsupported format version, and does not modify it."""

import json
import shutil

import pytest

from partrec.core.format_versions import UnsupportedFormatVersionError
from partrec.recommender.bundle.registry import Registry

_WRITE_COMMANDS = ["run", "forget --user U1"]
_RECOMMEND_COMMANDS = [
    "recommend",
    "recommend --filter qualified=true",
    "batch --all-users --out out",
]
_WAREHOUSE_COMMANDS = [
    "query FROM(events)",
    "schema",
    "schema --accept",
    "dashboard --out out",
    "hotzones",
]

# A pattern of versioned files, the index of the one to modify, and the commands that must fail.
CASES = {
    "warehouse": ("warehouse/manifests/*", -1, [*_WRITE_COMMANDS, *_WAREHOUSE_COMMANDS]),
    "latest run": ("runs/*/run.json", -1, [*_WRITE_COMMANDS, "runs"]),
    "oldest run": ("runs/*/run.json", 0, [*_WRITE_COMMANDS, "runs"]),
    "registry": (
        "registry/states/*",
        -1,
        [*_WRITE_COMMANDS, *_RECOMMEND_COMMANDS, "rollback", "serve --port 0"],
    ),
    "live bundle": (
        "registry/bundles/*/bundle.json",
        -1,
        [*_WRITE_COMMANDS, *_RECOMMEND_COMMANDS, "rollback"],
    ),
    "previous bundle": ("registry/bundles/*/bundle.json", 0, [*_WRITE_COMMANDS, "rollback"]),
}


def write_unsupported_format(site, pattern, index):
    """Leave only the version number, because a later format may have any structure."""
    path = sorted((site.directory / "data").glob(pattern))[index]
    assert json.loads(path.read_text())["format"] < 99
    shutil.rmtree(path.parent / "parts", ignore_errors=True)  # of a bundle
    path.unlink()  # it may be a link to a run's artifact
    path.write_text('{"format": 99}')


def read_files(site):
    return {path: path.read_bytes() for path in site.directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("case", CASES)
def test_commands_fail_and_change_nothing(stored, case):
    pattern, index, commands = CASES[case]
    write_unsupported_format(stored, pattern, index)
    stored.write_settings("retention = {run_days = 0, artifact_days = 0}")
    (stored.directory / "restricted/staging").mkdir(exist_ok=True)
    (stored.directory / "restricted/staging/left").write_text("by a run that was killed")
    original_files = read_files(stored)
    for command in commands:
        code, _, err = stored.run_command(*command.split())
        assert code == 1, command
        assert "has format 99" in err, command
        assert read_files(stored) == original_files, command


def test_a_push_does_not_evict_a_bundle_with_an_unsupported_format(stored):
    registry = Registry(stored.settings.paths.registry)
    write_unsupported_format(stored, "registry/bundles/*/bundle.json", 0)
    original_files = read_files(stored)
    with pytest.raises(UnsupportedFormatVersionError):
        registry.push(registry.get_live_uri(), keep=1)
    assert read_files(stored) == original_files
