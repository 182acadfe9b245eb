"""Dataflow: pipeline options, job submission and error translation."""

import logging
import re
import uuid
from typing import Any

from ...core import uris
from ...core.errors import SettingsError, suggest_name
from ...core.gcp.clients import CloudError, import_optional
from .partitions import Partition
from .remote import WORKER_ERROR_PREFIX, run_staged_partition, stage_job
from .settings import BeamSettings

log = logging.getLogger(__name__)

_FIXED_OPTIONS = (
    "--experiments=use_runner_v2",
    "--sdk_location=container",  # otherwise each submission downloads Beam
    "--number_of_worker_harness_threads=1",  # otherwise 12 batches share one core's memory
)
_REQUIRED_OPTIONS = {
    "project": "gcp.project",
    "region": "gcp.region",
    "sdk_container_image": "orchestrator.image",  # Beam's default image lacks partrec
}
# The message of a PartrecError in a worker's traceback.
_WORKER_ERROR = re.compile(
    rf"Error: ({WORKER_ERROR_PREFIX}.*?)(?: \[while running.*)?$", re.MULTILINE
)


def build_job_options(beam: BeamSettings, name: str, worker_count: int) -> Any:
    """Beam's PipelineOptions for one job, with a `temp_location` unique to that job."""
    import_optional("apache_beam.runners.dataflow.internal.apiclient")
    from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions

    job_name = f"partrec-{re.sub('[^a-z0-9]', '', name.lower())[:24]}-{uuid.uuid4().hex[:12]}"
    # Dataflow would size the pool by the tasks' serialized size, which is unrelated to their cost.
    pool_flags = [f"--num_workers={worker_count}", f"--max_num_workers={worker_count}"]
    flags = [
        "--runner=DataflowRunner",
        f"--job_name={job_name}",
        "--no_pipeline_type_check",
        *pool_flags,
    ]
    options = PipelineOptions([*flags, *_FIXED_OPTIONS, *beam.options])
    _validate_options(options)
    cloud_options = options.view_as(GoogleCloudOptions)
    cloud_options.temp_location = uris.join(cloud_options.temp_location, job_name)
    cloud_options.staging_location = cloud_options.staging_location or cloud_options.temp_location
    return options


def _validate_options(options: Any) -> None:
    from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
    from apache_beam.runners import DataflowRunner

    logging.getLogger("apache_beam.options").setLevel(logging.ERROR)
    values = options.get_all_options()
    if unknown := options.get_all_options(retain_unknown_options=True).keys() - values.keys():
        flag = min(unknown)
        raise SettingsError(  # Beam would only warn
            f"Beam has no option --{flag}; "
            f"did you mean --{suggest_name(flag, values)} in beam.options?"
        )
    if missing := [setting for name, setting in _REQUIRED_OPTIONS.items() if not values[name]]:
        raise SettingsError(f"Dataflow needs more settings; set {' and '.join(missing)}.")
    # For any other value Beam would create a default bucket that the project's viewers can read.
    if not re.fullmatch(r"gs://[a-z0-9][-\w.]+[a-z0-9]/.+", values["temp_location"] or ""):
        raise SettingsError(
            "Dataflow needs a gs:// temp_location; set paths.restricted to a gs:// URI."
        )
    if errors := PipelineOptionsValidator(options, DataflowRunner()).validate():
        raise SettingsError(f"Dataflow's options are invalid: {' '.join(errors)}")


def run_partitions(partitions: list[Partition], settings: BeamSettings, name: str) -> None:
    if uris.is_local(partitions[0].results_uri):
        raise SettingsError(
            "Dataflow's workers cannot write to a local path; set paths.data to a gs:// URI."
        )
    options = build_job_options(settings, name, min(settings.workers, len(partitions)))
    import apache_beam as beam

    values = options.get_all_options()
    pipeline = beam.Pipeline(options=options)
    with stage_job(partitions, values["temp_location"]) as job:
        indices = pipeline | "Tasks" >> beam.Create(range(len(partitions)))
        _ = indices | "Run" >> beam.Map(run_staged_partition, job)
        _run_job(pipeline, values["job_name"])


def _run_job(pipeline: Any, name: str) -> None:
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException
    from apitools.base.py.exceptions import HttpError

    log.info("waiting for Dataflow job %s", name)
    try:
        result = pipeline.run()
        try:
            result.wait_until_finish()
        except KeyboardInterrupt:
            result.cancel()  # otherwise it keeps staging raw events that nothing deletes
            raise
    except HttpError as error:
        raise CloudError(
            f"Dataflow returned HTTP {error.status_code} for job {name}; enable "
            "dataflow.googleapis.com, and grant roles/dataflow.developer and the use of the "
            "workers' service account."
        ) from None
    except DataflowRuntimeException as error:
        if worker_messages := _WORKER_ERROR.findall(str(error)):
            raise CloudError(f"Dataflow job {name} failed. {worker_messages[-1]}") from None
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise CloudError(f"{cause}; see the logs of job {name}.") from None
