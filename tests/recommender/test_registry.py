import itertools
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from partrec.components.pusher import pusher
from partrec.core import storage
from partrec.core.errors import BundleError, ModelRejectedError
from partrec.core.settings import Paths
from partrec.core.uris import join
from partrec.recommender.bundle.manifest import BUNDLE_MANIFEST, BundleManifest
from partrec.recommender.bundle.registry import ModelNotFoundError, Registry
from partrec.serving import Recommender
from tests.predictions import remove_ids
from tests.recommender.synthetic_catalogue import DIMENSIONS, KEY, USERS
from tests.workspaces import DEFAULT_PUSHER_SETTINGS


@pytest.fixture(params=["directory", "bucket"])
def registry(request, tmp_path):
    uri = str(tmp_path / "registry") if request.param == "directory" else f"memory://{uuid.uuid4()}"
    yield Registry(uri)
    storage.remove(uri)


def read_version(bundle):
    return BundleManifest.read(str(bundle)).info.version


def load_live_version(registry):
    return Recommender.load(registry.uri).info.version


def read_all_bytes(registry):
    names = storage.list_files(registry.uri)
    return b"".join(storage.read_bytes(join(registry.uri, name)) for name in names)


def test_a_rollback_goes_to_the_version_that_was_live_before(registry, bundle, later_bundles):
    bad, third = later_bundles
    assert registry.get_live_uri() is None
    registry.push(bundle)
    registry.push(bad)
    assert registry.rollback().version == load_live_version(registry) == read_version(bundle)
    registry.push(third)
    assert load_live_version(registry) == read_version(third)
    assert registry.rollback().version == read_version(bundle)
    with pytest.raises(ModelNotFoundError, match="no earlier model"):
        registry.rollback()
    assert load_live_version(registry) == read_version(bundle)


def test_push_is_idempotent_and_deletes_old_versions(registry, bundle, later_bundles):
    for pushed_bundle in (bundle, *later_bundles, later_bundles[-1]):
        registry.push(pushed_bundle, keep=2)
    assert [v.version for v in registry.list_versions()] == [*map(read_version, later_bundles)]
    assert len(storage.list_directory(join(registry.uri, "bundles"))) == 2


def test_concurrent_pushes_are_all_retained(tmp_path, bundle, later_bundles):
    registry = Registry(str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(registry.push, [bundle, *later_bundles]))
    retained = {
        Recommender.load(registry.get_bundle_uri(v)).info.version for v in registry.list_versions()
    }
    assert retained == {*map(read_version, [bundle, *later_bundles])}


_KILLED_PUSH_SCRIPT = """
import os, signal, sys
from partrec.recommender.bundle.registry import Registry
registry, bundle, changes = sys.argv[1:]
remaining = int(changes)
def count_change(event, _):
    global remaining
    is_change = event in ("os.link", "os.rename", "os.remove", "os.rmdir")
    if is_change and (remaining := remaining - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count_change)
Registry(registry).push(bundle, keep=1)
"""


def test_a_kill_during_a_push_leaves_the_old_version_or_the_new(tmp_path, bundle, later_bundles):
    old, new = bundle, later_bundles[0]
    file_count = len(storage.list_files(str(new)))
    outcomes = []
    # While copying, on either side of the commit, and while the old version is deleted.
    for change_count in (
        0,
        file_count // 2,
        file_count - 1,
        file_count,
        file_count + 1,
        file_count + 20,
    ):
        registry = Registry(str(tmp_path / str(change_count)))
        registry.push(old)
        command = [sys.executable, "-c", _KILLED_PUSH_SCRIPT, registry.uri, new, str(change_count)]
        assert subprocess.run(command).returncode == -9
        outcomes.append(load_live_version(registry))
        registry.push(new, keep=1)
        assert storage.list_directory(f"{registry.uri}/bundles") == [
            Path(registry.get_live_uri()).name
        ]
    assert outcomes == [read_version(old)] * 4 + [read_version(new)] * 2


def test_erased_user_is_in_no_file_of_any_version(registry, synthetic, bundle, tmp_path):
    erased, other = (KEY.pseudonymize(user) for user in USERS[:2])
    pseudonyms = sorted([erased, other])
    vectors = np.random.default_rng(0).random((2, DIMENSIONS), np.float32)
    personalized = synthetic.replace_weights(user_ids=pa.array(pseudonyms), user_embeddings=vectors)
    registry.push(bundle)
    registry.push(personalized.build_bundle(tmp_path / "personal"))
    before = Recommender.load(registry.uri, KEY).predict({"user_id": USERS[1]})
    registry.rollback()
    storage.write_bytes(f"{registry.uri}/bundles/00000004-killed/users/orphan", erased.encode())

    assert registry.erase_users([erased]) == (2, [])
    stored = read_all_bytes(registry)
    assert erased.encode() not in stored
    assert vectors[pseudonyms.index(erased)].tobytes() not in stored
    models = [Recommender.load(registry.get_bundle_uri(v), KEY) for v in registry.list_versions()]
    assert [model.predict({"user_id": USERS[0]}).source for model in models] == ["popular"] * 2
    assert remove_ids(models[1].predict({"user_id": USERS[1]})) == remove_ids(before)
    assert load_live_version(registry) == read_version(bundle)
    assert registry.erase_users([erased]) == (0, [])
    assert registry.erase_users(map(KEY.pseudonymize, USERS)) == (4, [])
    assert Recommender.load(registry.uri, KEY).predict({"user_id": USERS[2]}).source == "popular"


def test_erasure_deletes_a_corrupt_version(registry, bundle, later_bundles):
    registry.push(bundle)
    storage.write_bytes(f"{registry.get_live_uri()}/users/parts.npy", b"corrupt")
    registry.push(later_bundles[0])
    assert registry.erase_users([KEY.pseudonymize(USERS[0])]) == (1, [read_version(bundle)])
    assert KEY.pseudonymize(USERS[0]).encode() not in read_all_bytes(registry)


def test_corruption_of_any_file_fails_the_load(later_bundles, tmp_path):
    copy = shutil.copytree(later_bundles[0], tmp_path / "copy")
    paths = [path for path in copy.rglob("*.*") if path.name != BUNDLE_MANIFEST]
    corruptions = itertools.cycle([lambda b: b[:-1], lambda b: b[:-1] + bytes([b[-1] ^ 1]), None])
    for path, corrupt in zip(paths, corruptions, strict=False):
        original = path.read_bytes()
        path.write_bytes(corrupt(original)) if corrupt else path.unlink()
        with pytest.raises(BundleError, match=f"{path.name} is missing or altered"):
            Recommender.load(copy)
        path.write_bytes(original)
    (copy / BUNDLE_MANIFEST).write_text('{"format": 99}')
    with pytest.raises(BundleError, match="has format 99"):
        Recommender.load(copy)


@pytest.mark.parametrize(
    "verdict, message",
    [
        (None, "no verdict"),
        (b'{"blessed": "yes"}', "no verdict"),
        (
            b'{"blessed": false, "reasons": ["it is constant", "its recall is low"]}',
            "constant; its recall is low",
        ),
    ],
)
def test_only_a_blessed_bundle_is_pushed(bundle, tmp_path, verdict, message):
    paths = Paths(data=str(tmp_path / "data"))

    def run_pusher():
        uris = {"blessing": str(tmp_path), "pushed_model": str(tmp_path / "pushed")}
        pusher(bundle=str(bundle.parent), **uris, paths=paths, **DEFAULT_PUSHER_SETTINGS)

    if verdict:
        (tmp_path / "verdict.json").write_bytes(verdict)
    with pytest.raises(ModelRejectedError, match=message):
        run_pusher()
    assert not storage.exists(paths.data)
    (tmp_path / "verdict.json").write_text('{"blessed": true}')
    run_pusher()
    assert load_live_version(Registry(paths.registry)) == read_version(bundle)


def test_reference_version_is_retained_beyond_the_limit(registry, bundle, later_bundles):
    registry.push(bundle, keep=1)
    for pushed_bundle in later_bundles:
        registry.push(pushed_bundle, keep=1, reference_version=read_version(bundle))
    assert [v.version for v in registry.list_versions()] == [
        *map(read_version, [bundle, pushed_bundle])
    ]
    assert registry.read_state().reference_version.version == read_version(bundle)


def test_unrelated_files_are_ignored_and_not_deleted(registry, bundle, later_bundles):
    registry.push(bundle)
    unrelated_names = ["states/00000001.json.bak", "states/notes.txt", "bundles/00 old/README"]
    for name in unrelated_names:
        storage.write_bytes(f"{registry.uri}/{name}", b"?")
    registry.push(later_bundles[0])
    assert load_live_version(registry) == read_version(later_bundles[0])
    assert set(unrelated_names) < set(storage.list_files(registry.uri))
