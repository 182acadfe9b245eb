"""The endpoint before the first model."""

from partrec.components.deferral import defer_outputs
from partrec.core import storage
from partrec.recommender.bundle.manifest import BundleManifest
from tests.recommender.catalogue_versions import push_catalogue
from tests.serving.vertex.containers import InProcessContainer


def list_version_names(workspace):
    return [model.version_description for model in workspace.get_vertex_versions().values()]


def test_the_catalogue_is_deployed_until_a_model_is_and_never_replaces_one(
    workspace, vertex, small_catalogue, small_bundle, tmp_path
):
    vertex.start_container = InProcessContainer
    push_catalogue(workspace.registry, small_catalogue.catalogue, tmp_path / "catalogue")
    blessing_uri = f"{workspace.bucket.uri}/blessing"
    defer_outputs([blessing_uri])
    assert workspace.push("none").summary == "no model yet"
    assert workspace.run_command("endpoint").code == 0
    storage.remove(f"{blessing_uri}/DEFERRED")
    version = workspace.registry.get_catalogue().version
    assert list_version_names(workspace) == [f"catalogue-{version}"]

    name = BundleManifest.read(str(small_bundle)).info.version
    workspace.push(name, small_bundle)
    workspace.assert_versions(name)

    storage.remove(workspace.registry.uri)
    push_catalogue(workspace.registry, small_catalogue.catalogue, tmp_path / "again")
    assert "was left serving" in workspace.run_command("endpoint", "--sync").err
    assert list_version_names(workspace) == [name]
