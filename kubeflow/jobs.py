"""Builds a pipeline job and its client, rejecting settings under which the run would fail."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ..catalogue.alternatives.settings import AlternativesSettings
from ..core.errors import SettingsError
from ..core.report import format_list
from ..core.settings import Paths
from ..pipeline.config.remote_validation import find_local_paths, require_no_credentials
from ..pipeline.config.settings import Settings
from .client import PipelineClient, PipelineJob

_PIPELINE_NAME = re.compile(r"[a-z][a-z0-9-]{0,62}")


def create_client(settings: Settings) -> PipelineClient:
    if settings.orchestrator.host:
        from .kfp_client import KfpClient

        return KfpClient(settings.orchestrator.host, settings.orchestrator.namespace)
    from .vertex_client import VertexClient

    return VertexClient(settings.gcp)


def build_pipeline_job(settings: Settings) -> PipelineJob:
    """Compile partrec's pipeline with `settings` as its parameter defaults."""
    from ..pipeline.dag import compile_spec

    orchestrator, paths = settings.orchestrator, settings.paths
    _raise_if_unmet(
        *_check_paths(paths, settings.alternatives.rules),
        *_check_image(settings, orchestrator.image, "orchestrator.image"),
        *_check_orchestrator(settings),
    )
    if settings.endpoint.name:
        settings.endpoint.require_deployable(paths, settings.gcp)
    spec = compile_spec(settings, orchestrator.image)
    spec["pipelineInfo"]["name"] = orchestrator.name
    return _create_job(settings, spec)


def load_spec_job(settings: Settings, spec_path: Path) -> PipelineJob:
    """Load any compiled pipeline from `spec_path`. Its parameters take their default values."""
    job = _create_job(settings, _read_spec(spec_path))
    if not _PIPELINE_NAME.fullmatch(job.name):
        raise SettingsError(
            f"The pipeline name {job.name!r} in {spec_path} is invalid; use a lower-case letter "
            "followed by at most 62 lower-case letters, digits and hyphens."
        )
    missing_parameters = [
        name
        for name, parameter in sorted(job.declared_parameters.items())
        if name not in job.parameters and not parameter.get("isOptional")
    ]
    if missing_parameters:
        raise SettingsError(
            f"{spec_path} has no value for {format_list(missing_parameters)}; "
            "compile it with a default value."
        )
    requirements = list(_check_orchestrator(settings))
    for executor in job.spec["deploymentSpec"]["executors"].values():
        if container := executor.get("container"):
            requirements += _check_image(settings, container["image"], f"the image in {spec_path}")
            is_step = container.get("command", [])[:2] == ["partrec", "step"]
            if is_step and "paths" in job.parameters:
                alternatives = job.parameters.get("alternatives", "{}")
                requirements += _check_paths(
                    msgspec.json.decode(job.parameters["paths"], type=Paths),
                    msgspec.json.decode(alternatives, type=AlternativesSettings).rules,
                )
    _raise_if_unmet(*requirements)
    return job


def _create_job(settings: Settings, spec: dict[str, Any]) -> PipelineJob:
    orchestrator = settings.orchestrator
    return PipelineJob(
        spec, orchestrator.get_pipeline_root(settings.paths), orchestrator.service_account
    )


def _read_spec(spec_path: Path) -> dict[str, Any]:
    import yaml
    from google.protobuf import json_format
    from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec

    try:
        spec = json_format.ParseDict(yaml.safe_load(spec_path.read_bytes()), PipelineSpec())
    except (yaml.YAMLError, json_format.ParseError, TypeError):
        spec = PipelineSpec()
    if not all(map(spec.HasField, ("pipeline_info", "root", "deployment_spec"))):
        raise SettingsError(
            f"{spec_path} is not a pipeline spec; "
            "expected one YAML or JSON document compiled by KFP 2."
        )
    return json_format.MessageToDict(spec)


def _raise_if_unmet(*requirements: str) -> None:
    if requirements:
        raise SettingsError(f"A submitted run needs {'; '.join(dict.fromkeys(requirements))}.")


def _check_paths(paths: Paths, rules_uri: str) -> Iterator[str]:
    require_no_credentials(paths, rules_uri)
    if local_paths := find_local_paths(paths, rules_uri):
        yield f"gs:// URIs in {', '.join(local_paths)}, since it cannot read local files"


def _check_image(settings: Settings, image: str, setting_name: str) -> Iterator[str]:
    from ..pipeline.dag import DEFAULT_IMAGE

    # A cluster may have the default image preloaded; Vertex would try to pull it from Docker Hub.
    if not image or (image == DEFAULT_IMAGE and not settings.orchestrator.host):
        yield f"{setting_name} set to an image in a registry"


def _check_orchestrator(settings: Settings) -> Iterator[str]:
    orchestrator = settings.orchestrator
    # Steps read and write artifacts by URI, and do not support Kubeflow's default, minio://.
    if not orchestrator.get_pipeline_root(settings.paths).startswith("gs://"):
        yield "a gs:// prefix in orchestrator.pipeline_root, whose default is under paths.data"
    if not orchestrator.host:
        if not settings.gcp.project:
            yield "gcp.project for Vertex, or orchestrator.host for Kubeflow"
        # Vertex would default to Compute Engine's service account, which is a project editor.
        if "@" not in orchestrator.service_account:
            yield "a service account's e-mail address in orchestrator.service_account"
