from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from partrec.core import storage
from partrec.core.settings import Paths
from partrec.recommender.ann.kmeans import read_item_cells
from partrec.recommender.bundle.manifest import BundleManifest
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.model.embeddings import Provenance
from partrec.serving import Recommender
from tests.recommender.catalogue_versions import push_catalogue
from tests.recommender.synthetic_catalogue import SyntheticCatalogue
from tests.workspaces import resolve_live_model


def read_checksums(bundle):
    return BundleManifest.read(str(bundle)).checksums


def read_cells(bundle):
    return read_item_cells(str(bundle), {})


@pytest.fixture
def paths(synthetic, tmp_path):
    """The paths of a workspace in which the synthetic catalogue is published."""
    paths = Paths(data=str(tmp_path / "data"))
    push_catalogue(Registry(paths.registry), synthetic.catalogue, tmp_path / "catalogue")
    return paths


def get_store_uri(paths):
    registry = Registry(paths.registry)
    return registry.get_catalogue_uri(registry.get_catalogue())


def test_items_with_equal_vectors_share_a_unique_vector(synthetic, exact):
    expected_count = len({vector.tobytes() for vector in synthetic.vectors})
    assert exact.bundle.index.unique_vectors.active_count == expected_count < 3000


def test_published_item_store_is_reused_and_gives_the_same_bundle(later_bundles, paths, tmp_path):
    next_day = SyntheticCatalogue.generate(item_count=3000, visitor_count=300, seed=1)
    live_model = resolve_live_model(paths, tmp_path / "live")
    assert next_day.run_indexer(tmp_path, live_model, exact_up_to=0).metrics["reused_listing"]
    bundle = tmp_path / "bundle/final"
    assert read_checksums(bundle) == read_checksums(later_bundles[0])
    assert not (bundle / "parts/ids-bytes.npy").samefile(f"{get_store_uri(paths)}/ids-bytes.npy")


@pytest.mark.parametrize("change", ["catalogue", "withdrawn item", "corruption"])
def test_stale_or_corrupt_item_store_does_not_affect_the_bundle(synthetic, paths, tmp_path, change):
    if change == "catalogue":
        synthetic = replace(synthetic, catalogue=synthetic.catalogue[1:])
    elif change == "withdrawn item":
        ids = ["0", *synthetic.components["componentId"][1:].to_pylist()]
        components = synthetic.components.set_column(0, "componentId", [ids])
        synthetic = replace(synthetic, components=components)
    else:
        storage.write_bytes(f"{get_store_uri(paths)}/kind_of.npy", b"corrupt")
    actual = synthetic.build_bundle(tmp_path / "a", resolve_live_model(paths, tmp_path / "live"))
    assert read_checksums(actual) == read_checksums(synthetic.build_bundle(tmp_path / "b"))


def test_bundles_link_the_item_store_but_never_to_the_one_to_roll_back_to(paths, tmp_path):
    registry, stores = Registry(paths.registry), []

    def list_inodes(directory):
        return {path.stat().st_ino for path in Path(directory).rglob("*.npy")}

    for day in range(3):
        site = SyntheticCatalogue.generate(item_count=3000, visitor_count=20, seed=day)
        live_model = resolve_live_model(paths, tmp_path / f"live-{day}")
        bundle = site.build_bundle(tmp_path / str(day), live_model)
        registry.push(bundle)
        stores.append(bundle / "parts")
    first, second, third = map(list_inodes, stores)
    assert first == third and second == list_inodes(get_store_uri(paths)) and not first & second

    # The next bundle would link this file.
    (stores[1] / "kind_of.npy").write_bytes(b"corrupt")
    Recommender.load(paths.registry)
    repaired = site.build_bundle(tmp_path / "3", resolve_live_model(paths, tmp_path / "live-3"))
    assert read_checksums(repaired) == read_checksums(bundle)


def test_cells_are_reused_only_for_the_same_rows(later_bundles):
    bundle, path = later_bundles[0], "parts/kind_of.npy"
    assert len(read_item_cells(str(bundle), {path: read_checksums(bundle)[path]})) == 3000
    assert read_item_cells(str(bundle), {path: "another checksum"}) is None


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_float16_embeddings_are_detected(synthetic, value):
    embeddings = synthetic.weights.id_embeddings.copy()
    embeddings[-1, :2] = np.finfo(np.float16).min, np.finfo(np.float16).max
    weights = replace(synthetic.weights, id_embeddings=embeddings)
    assert weights.is_finite()
    embeddings[-1, -1] = value
    assert not weights.is_finite()


def test_warm_start_refines_the_live_cells_without_losing_recall(synthetic, tmp_path):
    paths = Paths(data=str(tmp_path / "data"))
    live_bundle = synthetic.build_bundle(tmp_path / "previous", exact_up_to=0)
    Registry(paths.registry).push(live_bundle)
    embeddings = synthetic.weights.attribute_embeddings
    drift = np.random.default_rng(1).normal(0, 0.2, embeddings.shape)
    updated = synthetic.replace_weights(
        attribute_embeddings=embeddings * (1 + drift).astype(np.float32),
        provenance=Provenance(warm_start_count=1),
    )
    live_model = resolve_live_model(paths, tmp_path / "live")
    refined = updated.build_bundle(tmp_path / "refined", live_model, exact_up_to=0)
    from_scratch = updated.build_bundle(tmp_path / "from-scratch", exact_up_to=0)

    def count_cell_transitions(bundle):
        return len(set(zip(read_cells(live_bundle), read_cells(bundle), strict=True)))

    assert count_cell_transitions(refined) < count_cell_transitions(from_scratch)
    models = [*map(Recommender.load, (updated.build_bundle(tmp_path / "exact"), refined))]
    hits = []
    for item_id in updated.ids[:100]:
        expected, actual = (model.predict({"similar_to": item_id}).components for model in models)
        hits += [component.score >= expected[-1].score - 1e-5 for component in actual]
    assert np.mean(hits) > 0.95
