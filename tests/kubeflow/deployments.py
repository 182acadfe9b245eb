"""Settings for a workspace in the cloud, and a pipeline that is quick to submit."""

from kfp import compiler, dsl

IMAGE = "europe-west1-docker.pkg.dev/parts/partrec/pipeline:1"
ACCOUNT = "pipeline@parts.iam.gserviceaccount.com"
ROOT = "gs://parts/data/pipelines"


def format_cloud_settings(extra_toml="", **orchestrator):
    values = {"image": IMAGE, "service_account": ACCOUNT} | orchestrator
    return "\n".join(
        [
            '[paths]\nlogs = "gs://parts/logs"\nrestricted = "gs://parts/restricted"',
            'data = "gs://parts/data"\n[gcp]\nproject = "parts"\nregion = "europe-west1"',
            extra_toml,
            "[orchestrator]",
            *(f'{key} = "{value}"' for key, value in values.items()),
        ]
    )


@dsl.container_component
def count(source: str, min_count: int):
    return dsl.ContainerSpec(image=IMAGE, command=["count", source, min_count])


def write_small_spec(path, name="zones", source="gs://parts/table.csv"):
    @dsl.pipeline(name=name)
    def pipeline(source: str = source, min_count: int = 5):
        count(source=source, min_count=min_count).set_caching_options(False)
        count(source=source, min_count=min_count)

    compiler.Compiler().compile(pipeline, str(path))
    return path
