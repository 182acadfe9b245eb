"""Erasure removes the entries of a bundle that fall below the minimum without a person."""

import shutil
import tempfile
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from partrec.core import storage
from partrec.core.checksums import hash_directory
from partrec.core.errors import BundleError
from partrec.recommender.bundle.erasure import copy_bundle_without_users
from partrec.recommender.bundle.manifest import BundleManifest
from partrec.recommender.recommender import Recommender
from tests.recommender.synthetic_catalogue import KEY, USERS, SyntheticCatalogue

ALICE, BOB = (KEY.pseudonymize(user) for user in USERS[:2])
# Indices into SyntheticCatalogue.components.
WITH_BOB, WITH_TWO_OTHERS, WITHOUT_ALICE = [0, 1, 2], [3, 4, 5], [6, 7, 8]
HISTORIES = [
    WITH_BOB + WITH_TWO_OTHERS,  # Alice
    WITH_BOB + WITHOUT_ALICE,  # Bob
    WITH_TWO_OTHERS + WITHOUT_ALICE,  # the third user
    [*WITH_TWO_OTHERS, 9, 10, 11],  # anonymous, like the rest
    [12, 13, 14, 15, 16, 17],
]
SUPPORT_FILES = ["pair_people", "viewed_people", "min_people", "people_counts"]


@pytest.fixture(scope="module")
def dataset():
    return replace(SyntheticCatalogue.generate(600, 40), histories=HISTORIES, min_people=2)


@pytest.fixture(scope="module", params=[{}, {"exact_up_to": 0}], ids=["exact", "approximate"])
def bundle(request, dataset, tmp_path_factory):
    return dataset.build_bundle(tmp_path_factory.mktemp("bundle"), **request.param)


@pytest.fixture(scope="module")
def format_1_bundle(dataset, tmp_path_factory):
    """Built without a minimum, and without support counts."""
    directory = replace(dataset, min_people=1).build_bundle(tmp_path_factory.mktemp("format-1"))
    for name in SUPPORT_FILES:
        next(directory.rglob(f"{name}.npy")).unlink()
    manifest = BundleManifest.read(str(directory))
    (directory / "bundle.json").unlink()
    checksums = hash_directory(directory)
    msgspec.structs.replace(manifest, format=1, checksums=checksums).write(str(directory))
    return directory


def get_ids(dataset, rows):
    return {dataset.components["componentId"][row].as_py() for row in rows}


def erase_and_load(bundle, target, pseudonyms, anonymous_visits=()):
    history_count = copy_bundle_without_users(
        pseudonyms, str(bundle), str(target), anonymous_visits
    )
    assert history_count == len(pseudonyms)
    return Recommender.load(target, KEY)


def get_pairs(recommender):
    bundle = recommender.bundle
    ids = np.array(bundle.items.ids.strings.take(bundle.viewed_rows))
    pairs = zip(
        ids[bundle.coviews.get_sources()], ids[bundle.coviews.neighbour_indices], strict=True
    )
    return dict(zip(pairs, bundle.coviews.similarities.tolist(), strict=True))


def assert_entries(dataset, recommender, retained_indices, removed_indices):
    bundle, weights = recommender.bundle, recommender.weights
    retained, removed = get_ids(dataset, retained_indices), get_ids(dataset, removed_indices)
    popular = recommender.predict({"k": 50}).components
    for ids in (
        set(bundle.items.ids.strings.take(bundle.viewed_rows)),
        {part for pair in get_pairs(recommender) for part in pair},
        {component.componentId for component in popular if component.score},
        set(weights.component_ids.to_pylist()),
    ):
        assert retained <= ids
        assert not removed & ids


def test_entries_below_the_minimum_are_removed_and_the_rest_are_unchanged(
    dataset, bundle, tmp_path
):
    before, after = Recommender.load(bundle, KEY), erase_and_load(bundle, tmp_path, [ALICE])
    assert_entries(dataset, before, WITH_BOB, [])
    assert_entries(dataset, after, WITH_TWO_OTHERS + WITHOUT_ALICE, WITH_BOB)
    removed = get_ids(dataset, WITH_BOB)
    assert get_pairs(after) == {p: s for p, s in get_pairs(before).items() if not removed & {*p}}
    assert after.bundle.users.get_history(ALICE) is None
    assert after.bundle.users.get_history(BOB) == before.bundle.users.get_history(BOB)


def test_index_agrees_with_the_remaining_embeddings(dataset, bundle, tmp_path):
    after = erase_and_load(bundle, tmp_path, [ALICE])
    weights, catalogue = after.weights, dataset.catalogue
    id_indices = weights.find_id_embedding_indices(catalogue["componentId"])
    expected = weights.compute_item_vectors(id_indices, weights.find_attribute_indices(catalogue))
    rows = np.array([after.bundle.items.find_rows(part)[0] for part in dataset.ids])
    query = expected[0]
    np.testing.assert_allclose(
        after.bundle.index.score_items(query, rows), expected @ query, atol=1e-5
    )
    old_indices = dataset.weights.find_id_embedding_indices(weights.component_ids)
    np.testing.assert_array_equal(
        weights.id_embeddings[1:], dataset.weights.id_embeddings[old_indices]
    )
    assert after.bundle.index.search_top_k(query, 1)[1][0] == pytest.approx(1, abs=1e-5)


def test_successive_erasures_accumulate(dataset, bundle, tmp_path):
    visit = list(get_ids(dataset, HISTORIES[3]))
    first = erase_and_load(bundle, tmp_path / "first", [], [visit])
    assert_entries(dataset, first, WITH_TWO_OTHERS, [])
    second = erase_and_load(tmp_path / "first", tmp_path / "second", [ALICE])
    assert_entries(dataset, second, WITHOUT_ALICE, WITH_TWO_OTHERS)


def test_format_1_retains_only_entries_with_provable_support(dataset, format_1_bundle, tmp_path):
    single_person_indices = HISTORIES[4]
    first = erase_and_load(format_1_bundle, tmp_path / "first", [ALICE])
    assert_entries(dataset, first, WITH_TWO_OTHERS + single_person_indices, WITH_BOB)
    # One other stored user viewed these together; the anonymous visitor was not recorded.
    assert not any({*pair} <= get_ids(dataset, WITH_TWO_OTHERS) for pair in get_pairs(first))
    visit = list(get_ids(dataset, single_person_indices))
    second = erase_and_load(tmp_path / "first", tmp_path / "second", [], [visit])
    assert_entries(dataset, second, WITHOUT_ALICE, single_person_indices)


def test_unknown_person_writes_nothing(bundle, tmp_path):
    assert (
        copy_bundle_without_users(["unknown"], str(bundle), str(tmp_path), [["unknown part"]])
        is None
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_missing", [False, True])
def test_corrupt_file_that_is_not_needed_does_not_prevent_erasure(bundle, tmp_path, is_missing):
    source, target = shutil.copytree(bundle, tmp_path / "source"), tmp_path / "target"
    name = "parts/numbers-bytes.npy"
    (source / name).unlink() if is_missing else (source / name).write_bytes(b"corrupt")
    assert copy_bundle_without_users([ALICE], str(source), str(target)) == 1
    with pytest.raises(BundleError, match=name):
        Recommender.load(target, KEY)
    shutil.copyfile(bundle / name, tmp_path / "restored")
    (tmp_path / "restored").replace(target / name)
    assert Recommender.load(target, KEY).bundle.users.get_history(ALICE) is None


def test_corrupt_file_that_is_needed_is_named(bundle, tmp_path):
    source = shutil.copytree(bundle, tmp_path / "source")
    (source / "coviews/parts.npy").write_bytes(b"corrupt")
    with pytest.raises(BundleError, match="coviews/parts.npy"):
        copy_bundle_without_users([ALICE], str(source), str(tmp_path / "target"))


def test_erasure_in_a_bucket_names_no_personal_file_in_the_temp_directory(
    dataset, bundle, bucket, tmp_path, monkeypatch
):
    source, target = f"{bucket.uri}/source", f"{bucket.uri}/target"
    storage.copy_directory(str(bundle), source)
    write_bytes, temp_names = storage.write_bytes, set()

    def record_temp_files(*arguments, **options):
        temp_names.update(path.name for path in tmp_path.rglob("*.*"))
        write_bytes(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        patch.setattr(storage, "write_bytes", record_temp_files)
        assert copy_bundle_without_users([ALICE], source, target) == 1
    assert not temp_names
    assert_entries(dataset, Recommender.load(target, KEY), WITHOUT_ALICE, WITH_BOB)
