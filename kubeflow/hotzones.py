"""Compiles a hot-zone job to a one-container pipeline for `partrec submit` and `schedule`."""

import re
from operator import attrgetter
from pathlib import Path

import msgspec
from kfp import compiler, dsl

from ..analytics.hotzones.settings import URI_SETTINGS, HotzoneSettings
from ..core import uris
from ..core.errors import SettingsError

# URLs of public tables often have a query string, so only these parameter names are rejected.
_SECRET_PARAMETERS = "sig|signature|token|key|apikey|secret|password|credential|auth"
_CREDENTIALS = re.compile(rf"(?i)://[^/?]*@|[?&]([\w-]*[-_])?({_SECRET_PARAMETERS})=")


def write_spec(job: HotzoneSettings, image: str, output_path: Path) -> None:
    """Write the pipeline spec to `output_path`, with `job` as its one parameter, in JSON."""
    _validate_job(job, image)
    settings_json = msgspec.json.encode(job).decode()

    @dsl.container_component
    def hotzones(settings: str) -> dsl.ContainerSpec:
        return dsl.ContainerSpec(image, ["partrec", "hotzones"], ["--settings-json", settings])

    @dsl.pipeline(name=job.name, description=job.title)
    def pipeline(settings: str = settings_json) -> None:
        task = hotzones(settings=settings)
        task.set_caching_options(False)  # a table can change under the same URL
        task.set_retry(3, backoff_duration="600s")  # the next run may be months away

    compiler.Compiler().compile(pipeline, str(output_path))


def _validate_job(job: HotzoneSettings, image: str) -> None:
    if not job.points.source or job.points.query or job.sites.query:
        raise SettingsError(
            "A compiled job cannot query the warehouse; set its sources to table URLs. "
            "The main pipeline's dashboard already maps demand."
        )
    for name in URI_SETTINGS:
        uri = attrgetter(name)(job)
        if _CREDENTIALS.search(uri):
            raise SettingsError(
                f"{name} contains a password or a signature, which the spec would expose to "
                "everyone who can view its runs; copy that file to a bucket."
            )
        if uri and uris.is_local(uri):
            raise SettingsError(
                f"A container cannot reach {uri}; set {name} to a URL such as gs://bucket/path."
            )
    if not image:
        raise SettingsError("The job needs an image; set orchestrator.image in partrec.toml.")
