"""Archive a tiny synthetic workspace as this release writes it, with its responses.

python -m tests.stored.make_archive

Run it for each release, and keep the previous archives: later releases must open them all.
"""

import json
import lzma
import os
import shutil
import tarfile
import tempfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from partrec.samples.generate import generate
from tests.workspaces import Workspace

_SAMPLE_OPTIONS = {"parts": 150, "events": 600, "days": 3, "servers": 1}
_SETTINGS = """\
training = {dimensions = 8, user_vectors = true, max_steps = 300}
gate = {tolerance_percent = 100, seen_tolerance_percent = 100}  # too few views to evaluate
"""
_ANN_SETTINGS = "index = {exact_up_to = 0, target_recall = 1.0}\n"
_QUERIES = (
    "SELECT date::VARCHAR AS day, count(*) AS events FROM events GROUP BY 1 ORDER BY 1",
    "SELECT * FROM events ORDER BY eventId LIMIT 3",
    *(f"SELECT count(*) AS n FROM {table}" for table in ("searches", "components", "catalogue")),
    "SELECT (SELECT count(*) FROM files) AS files, (SELECT count(*) FROM rejects) AS rejects",
)
# A file's signature includes its mtime, which a tar archive truncates to seconds.
_MODIFIED_TIME = 1_685_577_600


def main():
    archive_path = Path(__file__).with_name(f"{version('partrec')}.tar.xz")
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory).resolve()
        expected = json.dumps(_build_workspace(directory), indent=1)
        (directory / "expected.json").write_text(expected)
        _remove_machine_details(directory)
        with tarfile.open(archive_path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
            for path in sorted(directory.iterdir()):
                archive.add(path, path.name, filter=_normalize_member)
    print(f"Wrote {archive_path}, {archive_path.stat().st_size:,} bytes.")


def _build_workspace(directory):
    """Two runs with an erasure between. The first model has an exact index, the second ANN."""
    site = Workspace(directory / "site")
    [next_log] = generate(directory / "next", **_SAMPLE_OPTIONS, only_days=[3], catalogue=None)
    logs = generate(site.directory, **_SAMPLE_OPTIONS, only_days=[0, 1])
    with logs[0].open("a") as log:
        log.write("not JSON\n")
    (user, _), (erased_user, _) = (
        _count_views_by_user(logs[0]) & _count_views_by_user(next_log)
    ).most_common(2)
    _run_pipeline(site, _SETTINGS)
    site.check_output("forget", "--user", erased_user)
    [part] = site.run_query("SELECT min(relatedComponent_componentId) AS id FROM events")
    requests = [
        ["--user", user, "--explain"],
        ["--history", part["id"], "--filter", "qualified=true"],
        ["--similar-to", part["id"]],
        ["--viewed-with", part["id"]],
        [],
    ]
    previous_responses = _collect_responses(site, requests)
    generate(site.directory, **_SAMPLE_OPTIONS, only_days=[2], catalogue=None)
    _run_pipeline(site, _SETTINGS + _ANN_SETTINGS)
    return {
        "user": user,
        "forgotten": erased_user,
        "queries": {sql: site.run_query(sql) for sql in _QUERIES},
        "runs": json.loads(site.check_output("runs", "--json")),
        "live": _collect_responses(site, requests),
        "previous": previous_responses,
    }


def _count_views_by_user(log):
    events = (json.loads(line) for line in log.read_text().splitlines() if line.startswith("{"))
    return Counter(filter(None, (event.get("user", {}).get("userId") for event in events)))


def _run_pipeline(site, settings):
    site.write_settings(settings)
    for path in (site.directory / "catalogue.csv", *site.directory.glob("logs/*/*")):
        os.utime(path, (_MODIFIED_TIME, _MODIFIED_TIME))
    site.check_output("run")


def _collect_responses(site, requests):
    return [
        (arguments, json.loads(site.check_output("recommend", *arguments, "--json")))
        for arguments in requests
    ]


def _remove_machine_details(directory):
    """TensorBoard's file names contain the host name, and reports contain absolute paths."""
    for logs in directory.glob("site/data/runs/*/trainer/model/logs"):
        shutil.rmtree(logs)
    for page in directory.rglob("index.html"):  # megabytes of Plotly, and never read again
        page.unlink()
    for path in filter(Path.is_file, directory.rglob("*")):
        if (content := path.read_bytes()).count(bytes(directory)):
            json.loads(content)  # replacing a path is safe only in JSON
            path.write_bytes(content.replace(bytes(directory), b"/elsewhere"))


def _normalize_member(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mtime = _MODIFIED_TIME
    return member


if __name__ == "__main__":
    main()
