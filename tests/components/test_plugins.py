import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from partrec.core import examples as layout
from partrec.recommender.model.embeddings import ModelWeights
from tests.workspaces import Workspace, make_events

EXAMPLES = Path(__file__).parents[2] / "examples/plugins"


def install_plugin(site, source, extra_settings=""):
    (site.directory / "plugin.py").write_text(source)
    site.write_settings(f'[paths]\nmodule = "plugin.py"\n{extra_settings}')


def test_a_preprocessing_function_shapes_the_examples(site):
    site.write_log("a.json", make_events(20, start=7200) + make_events(10, origin="monitoring"))
    source = (EXAMPLES / "preprocessing.py").read_text()
    install_plugin(site, source, "[transform]\nsplit_files = true")
    site.check_output("run", "--until", "transform")
    directory = site.get_artifact_path("transform", "examples")
    assert sum(layout.read_summary(directory).row_counts.values()) == 20
    assert set(pq.read_table(directory / layout.TRAIN)["hour"].to_pylist()) == {2}

    install_plugin(site, source.replace('"monitoring"', '"search"'))
    site.check_output("run", "--until", "transform")
    assert (
        sum(
            layout.read_summary(site.get_artifact_path("transform", "examples")).row_counts.values()
        )
        == 10
    )


def test_a_step_takes_its_module_from_a_bucket(site, bucket):
    site.write_log("a.json", make_events(20) + make_events(10, start=20, origin="monitoring"))
    site.load_logs()
    bucket.put(f"{bucket.uri}/plugin.py", (EXAMPLES / "preprocessing.py").read_bytes())
    site.write_settings(f'[paths]\nmodule = "{bucket.uri}/plugin.py"')
    snapshot = site.get_artifact_path("warehouse_loader", "snapshot")
    artifacts = "--snapshot", snapshot, "--examples", "e", "--parts", "p"
    site.check_output("step", "transform", *artifacts, "--config", "partrec.toml")
    assert sum(layout.read_summary(site.directory / "e").row_counts.values()) == 20


def test_a_custom_model_is_trained_from_scratch_and_learns(trained, tmp_path):
    site = Workspace(shutil.copytree(trained, tmp_path / "site"))
    install_plugin(site, (EXAMPLES / "model.py").read_text(), "[training]\nmax_steps = 150")
    before = site.get_last_run_steps()["trainer"]["report"]["metrics"]["validation_ndcg"]
    site.check_output("run", "--until", "trainer")
    metrics = site.get_last_run_steps()["trainer"]["report"]["metrics"]
    assert 0.7 * before < metrics["validation_ndcg"] != before
    assert not ModelWeights.load(
        site.get_artifact_path("trainer", "model") / "final"
    ).provenance.warm_start_count


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def preprocessing_fn(events):\n    return events['nope']",
            "line 2, failed with KeyError",
        ),
        ("\ndef preprocessing_fn(:", "line 2, failed with SyntaxError"),
        ("def preprocess(events): ...", "defines neither"),
        ("def preprocessing_fn(events): ...", "return a pyarrow.Table"),
        ("def preprocessing_fn(events): return events.drop(['sessionId'])", "column sessionId"),
        ("def model_fn(weights, settings): return weights", "returned a dict"),
        ("def model_fn(weights, settings): raise ValueError('no')", "line 1, failed with Value"),
        (
            "import tensorflow as tf\n"
            "from partrec.trainer.model import Factorization\n"
            "def model_fn(weights, settings):\n"
            "    model = Factorization(weights, settings)\n"
            "    model.bias = tf.Variable(0.0, name='bias')\n"
            "    return model",
            "cannot be served (bias",
        ),
    ],
)
def test_an_invalid_module_is_reported(site, source, message):
    site.write_log("a.json", make_events(60))
    install_plugin(site, source, "[transform]\nsplit_files = true")
    result = site.run_command("run", "--until", "trainer")
    assert result.code == 1
    assert message in result.err
