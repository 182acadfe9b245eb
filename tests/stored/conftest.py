import json
import tarfile
from pathlib import Path

import pytest

from tests.workspaces import Workspace

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
assert ARCHIVES


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.removesuffix(".tar.xz"))
def stored(request, tmp_path):
    """A workspace that a release wrote, extracted to a different directory. See make_archive.py."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    return Workspace(tmp_path / "site")


@pytest.fixture
def expected(stored):
    """The query results and responses that the release recorded."""
    return json.loads((stored.directory.parent / "expected.json").read_text())
