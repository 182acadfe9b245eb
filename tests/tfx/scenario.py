"""Everything that needs TFX, in one process of its interpreter: scenario.py DIRECTORY PARTREC

It asserts nothing. It writes what TFX recorded to DIRECTORY/outcome.json, for the tests to check.
"""

import json
import shutil
import sys
from pathlib import Path

import tensorflow_data_validation as tfdv
from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import Event, Execution
from partrec_tfx import Workspace
from tfx import v1 as tfx
from tfx.dsl.placeholder.placeholder import logical_not

DIRECTORY, PARTREC = Path(sys.argv.pop(1)), sys.argv.pop(1)  # Beam would parse them
site = Workspace(DIRECTORY / "site" / "partrec.toml", PARTREC)
remote = Workspace(DIRECTORY / "remote.toml", PARTREC, vertex=True)


def create_tfdv_components(schema):
    """TFDV's statistics and validation of both loads, each as a split."""
    events = tfx.dsl.Importer(
        source_uri=str(DIRECTORY / "events"),
        artifact_type=tfx.types.standard_artifacts.Examples,
        properties={"split_names": '["first", "anomalous"]'},
    )
    statistics = tfx.components.StatisticsGen(events.outputs["result"]).with_id("tfdv_statistics")
    validator = tfx.components.ExampleValidator(statistics.outputs["statistics"], schema)
    return [events, statistics, validator.with_id("tfdv_validator")]


def create_pipeline_with_standard_components():
    steps = site.components()
    channels = {name: channel for step in steps.values() for name, channel in step.outputs.items()}
    destination = tfx.proto.PushDestination.Filesystem(base_directory=str(DIRECTORY / "served"))
    standard_components = [
        tfx.components.StatisticsGen(channels["examples"]),
        tfx.components.ExampleValidator(channels["statistics"], channels["schema"]),
        tfx.components.Pusher(
            model=channels["model"],
            model_blessing=channels["blessing"],
            push_destination=tfx.proto.PushDestination(filesystem=destination),
        ),
    ]
    blessed = channels["blessing"].future()[0].custom_property("blessed") == 1
    for name, condition in (("if_blessed", blessed), ("if_rejected", logical_not(blessed))):
        with tfx.dsl.Cond(condition):
            standard_components.append(
                site.component("schema_gen", statistics=channels["statistics"]).with_id(name)
            )
    return site.pipeline(
        [*steps.values(), *standard_components, *create_tfdv_components(channels["schema"])]
    )


def create_cached_pipeline():
    steps = site.components()
    schema = steps["schema_gen"].outputs["schema"]
    standard_components = [
        tfx.components.ExampleValidator(steps["statistics_gen"].outputs["statistics"], schema),
        *create_tfdv_components(schema),
    ]
    steps["outcome"].add_upstream_nodes(standard_components)  # it fails, which stops the run
    return site.pipeline([*steps.values(), *standard_components], enable_cache=True)


def run_pipeline(pipeline):
    """Run `pipeline`, and return each node's execution from ML Metadata."""
    error = capture_error(tfx.orchestration.LocalDagRunner().run, pipeline)
    store = MetadataStore(pipeline.metadata_connection_config)
    latest = max(store.get_contexts_by_type("pipeline_run"), key=lambda context: context.id)
    nodes = {}
    for execution in store.get_executions_by_context(latest.id):
        [context] = [c for c in store.get_contexts_by_execution(execution.id) if c.type == "node"]
        [metadata_type] = store.get_execution_types_by_id([execution.type_id])
        node = {
            "state": Execution.State.Name(execution.last_known_state),
            "type": metadata_type.name,
        }
        node.update(inputs={}, outputs={})
        for event in store.get_events_by_execution_ids([execution.id]):
            artifacts = node["inputs" if event.type == Event.INPUT else "outputs"]
            artifacts[event.path.steps[0].key] = describe_artifact(store, event.artifact_id)
        nodes[context.name.partition(".")[2]] = node
    return {"error": error, "nodes": nodes}


def describe_artifact(store, artifact_id):
    [artifact] = store.get_artifacts_by_id([artifact_id])
    [metadata_type] = store.get_artifact_types_by_id([artifact.type_id])
    values = {**artifact.properties, **artifact.custom_properties}
    properties = {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}
    return {
        "id": artifact_id,
        "type": metadata_type.name,
        "uri": artifact.uri,
        "properties": properties,
    }


def write_tfdv_drift(nodes):
    statistics = nodes["tfdv_statistics"]["outputs"]["statistics"]["uri"]
    first, anomalous = (
        tfdv.load_stats_binary(f"{statistics}/Split-{split}/FeatureStats.pb")
        for split in ("first", "anomalous")
    )
    schema = tfdv.load_schema_text(
        nodes["schema_gen"]["outputs"]["schema"]["uri"] + "/schema.pbtxt"
    )
    anomalies = tfdv.validate_statistics(anomalous, schema, previous_statistics=first)
    (DIRECTORY / "drift.pb").write_bytes(anomalies.SerializeToString())


def compile_for_vertex(pipeline):
    vertex = tfx.orchestration.experimental
    runner = vertex.KubeflowV2DagRunner(vertex.KubeflowV2DagRunnerConfig())
    return runner.run(pipeline, write_out=False)


def capture_error(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def main():
    outcome = {
        "vertex": compile_for_vertex(remote.pipeline()),
        "until": [
            node.id for node in site.pipeline(site.components("deidentify").values()).components
        ],
        "until_dashboard": list(site.components("dashboard")),
        "first": run_pipeline(create_pipeline_with_standard_components()),
    }
    if outcome["first"]["error"]:
        sys.exit(outcome["first"]["error"])
    shutil.copy(DIRECTORY / "anomalous.json", DIRECTORY / "site" / "logs")
    outcome["second"] = run_pipeline(create_cached_pipeline())
    write_tfdv_drift(outcome["second"]["nodes"])
    outcome["failed"] = run_pipeline(
        site.pipeline([site.component("example_gen", logs='{"no": 1}')])
    )
    outcome["dashboard_failure"] = run_pipeline(
        Workspace(DIRECTORY / "blocked" / "partrec.toml", PARTREC).pipeline()
    )
    steps = site.components()
    live_model = site.component(
        "resolver", snapshot=steps["warehouse_loader"].outputs["snapshot"]
    ).outputs["live_model"]
    staged = site.component("example_gen").outputs["staged"]
    outcome["usage_errors"] = {
        "cache": capture_error(remote.pipeline, enable_cache=True),
        "runner": capture_error(compile_for_vertex, site.pipeline()),
        "paths": capture_error(
            Workspace, DIRECTORY / "site" / "partrec.toml", PARTREC, vertex=True
        ),
        "step": capture_error(site.component, "Trainer"),
        "argument": capture_error(site.component, "example_gen", log="{}"),
        "type": capture_error(site.component, "trainer", examples=staged, live_model=live_model),
        "input": capture_error(
            site.component, "trainer", examples=steps["transform"].outputs["examples"]
        ),
        "command": capture_error(Workspace, partrec=DIRECTORY / "absent"),
        "config": capture_error(Workspace, DIRECTORY / "absent.toml", PARTREC),
    }
    (DIRECTORY / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main()
