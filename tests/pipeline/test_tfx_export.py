"""The pipeline description that the TFX bridge reads. `make test-tfx` tests the bridge itself."""

import json
from string import Template

from partrec.components.steps import STEPS
from tests.workspaces import make_events


def test_the_described_commands_produce_a_recorded_run(site, tmp_path):
    site.write_log("web.json", make_events(50))
    description = json.loads(site.check_output("tfx"))
    assert [task["name"] for task in description["run"]] == list(STEPS)
    assert (description["kinds"]["model"], description["tfx_types"]["model"]) == ("Model", "Model")
    assert description["settings"]["transform"]["tf_examples"]
    values = {name: json.dumps(section) for name, section in description["settings"].items()}
    values["executor_input"] = json.dumps({"outputs": {"outputFile": str(tmp_path / "output")}})
    for task in (*description["run"][:2], description["outcome"]):
        values |= {name: tmp_path / task["name"] / name for name in task["outputs"]}
        site.check_output(
            *(Template(argument).substitute(values) for argument in task["arguments"])
        )
    assert site.get_last_run_steps()["deidentify"]["report"]["metrics"] == {"events": 50}


def test_vertex_needs_a_bucket_and_an_image(site):
    assert "gs:// locations" in site.run_command("tfx", "--vertex").err
    site.write_settings('[paths]\nlogs = "gs://a/b"\nrestricted = "gs://a/c"\ndata = "gs://a/d"')
    assert "orchestrator.image" in site.run_command("tfx", "--vertex").err
