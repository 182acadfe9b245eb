import pytest

from partrec.pipeline.artifact_properties import read_artifact_properties
from tests.workspaces import Workspace


def test_a_runs_artifacts_have_the_properties_that_tfx_requires(trained):
    site = Workspace(trained)

    def read_properties(step, name):
        return read_artifact_properties(name, str(site.get_artifact_path(step, name)))

    assert read_properties("statistics_gen", "statistics") == {"split_names": '["all"]'}
    assert read_properties("example_validator", "anomalies") == {"split_names": '["all"]'}
    assert read_properties("evaluator", "blessing") == {"blessed": 1}
    assert read_properties("indexer", "bundle") == {}
    pushed = read_properties("pusher", "pushed_model")
    assert (pushed["pushed"], pushed["pushed_destination"]) == (1, site.settings.paths.registry)


@pytest.mark.parametrize("file", ["NOT_BLESSED", "verdict.json"])
def test_only_the_blessed_marker_sets_the_property(tmp_path, file):
    (tmp_path / file).touch()
    assert read_artifact_properties("blessing", str(tmp_path)) == {"blessed": 0}


def test_a_rejected_model_is_marked_as_not_pushed(tmp_path):
    assert read_artifact_properties("pushed_model", str(tmp_path)) == {"pushed": 0}
