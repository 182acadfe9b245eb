"""Selects the checks that apply to the settings."""

from collections.abc import Iterator
from functools import partial

from ...core.gcp.secret_manager import is_secret_uri
from ...pipeline.config.orchestrator import OrchestratorSettings
from ...pipeline.config.settings import Settings
from . import buckets, resources, services, workspace
from .checks import Check

_EXTRA, _CREDENTIALS, _PROJECT = "gcp extra", "credentials", "project"
_NEEDS_CREDENTIALS = (_EXTRA, _CREDENTIALS)
_NEEDS_PROJECT = (*_NEEDS_CREDENTIALS, _PROJECT)
_DIRECTORIES = ("logs", "restricted", "data")
_VERTEX_ROLE = "roles/aiplatform.user"
_BIGQUERY_ROLES = "roles/bigquery.dataEditor and roles/bigquery.jobUser"


def plan_checks(settings: Settings) -> Iterator[Check]:
    yield Check("settings", partial(workspace.check_settings, settings))
    yield from _plan_access_checks(settings)
    yield from _plan_storage_checks(settings)
    yield from _plan_content_checks(settings)
    yield from _plan_service_checks(settings)
    yield from _plan_container_checks(settings)


def _has_orchestrator(settings: Settings) -> bool:
    return settings.orchestrator != OrchestratorSettings()


def _uses_vertex_pipelines(settings: Settings) -> bool:
    return _has_orchestrator(settings) and not settings.orchestrator.host


def _plan_access_checks(settings: Settings) -> Iterator[Check]:
    project_modules = {
        "google.cloud.dlp_v2": settings.privacy.deidentifier == "dlp",
        "google.cloud.bigquery": settings.bigquery.dataset,
        "google.cloud.aiplatform_v1": settings.endpoint.name or _uses_vertex_pipelines(settings),
        "apitools.base.py": settings.beam.uses_dataflow,
    }
    other_modules = {
        "google.cloud.secretmanager_v1": is_secret_uri(settings.paths.key),
        "google.cloud.storage": any(
            map(buckets.get_bucket_uri, _get_storage_uris(settings).values())
        ),
    }
    if modules := [
        module for module, is_used in (project_modules | other_modules).items() if is_used
    ]:
        yield Check(_EXTRA, partial(resources.check_libraries, modules))
        yield Check(_CREDENTIALS, resources.check_credentials, (_EXTRA,))
    if any(project_modules.values()):
        yield Check(_PROJECT, partial(resources.check_project, settings.gcp), _NEEDS_CREDENTIALS)


def _get_storage_uris(settings: Settings) -> dict[str, str]:
    paths = settings.paths
    storage_uris = {name: getattr(paths, name) for name in (*_DIRECTORIES, "catalogue", "module")}
    storage_uris["pipeline root"] = settings.orchestrator.pipeline_root
    return {name: uri for name, uri in storage_uris.items() if uri}


def _plan_storage_checks(settings: Settings) -> Iterator[Check]:
    paths, storage_uris, has_orchestrator = (
        settings.paths,
        _get_storage_uris(settings),
        _has_orchestrator(settings),
    )
    checked_buckets = set()
    for name, uri in storage_uris.items():
        writes = name in ("restricted", "data", "pipeline root")
        if not (bucket := buckets.get_bucket_uri(uri)):
            yield Check(name, partial(workspace.check_path, name, uri, writes=writes))
            continue
        if bucket not in checked_buckets:
            checked_buckets.add(bucket)
            yield Check(bucket, partial(buckets.check_bucket, bucket, settings), _NEEDS_CREDENTIALS)
        run = partial(buckets.check_access, name, uri, writes=writes)
        yield Check(name, run, (*_NEEDS_CREDENTIALS, bucket), has_orchestrator)
        if name in _DIRECTORIES:
            run = partial(buckets.check_privacy, name, paths)
            yield Check(f"{name} privacy", run, (*_NEEDS_CREDENTIALS, bucket))


def _plan_content_checks(settings: Settings) -> Iterator[Check]:
    paths, has_orchestrator = settings.paths, _has_orchestrator(settings)
    if paths.catalogue:
        run = partial(workspace.check_columns, paths.catalogue, settings.catalogue)
        yield Check("catalogue columns", run, ("catalogue",), has_orchestrator)
    key_dependencies = _NEEDS_CREDENTIALS if is_secret_uri(paths.key) else ("restricted",)
    yield Check("key", partial(workspace.check_key, paths), key_dependencies, has_orchestrator)
    yield Check(
        "warehouse", partial(workspace.check_warehouse, paths), ("data", "key"), has_orchestrator
    )
    yield Check("model", partial(workspace.check_model, paths), ("data", "key"), has_orchestrator)


def _plan_service_checks(settings: Settings) -> Iterator[Check]:
    has_orchestrator = _has_orchestrator(settings)
    if settings.privacy.deidentifier == "dlp":
        yield Check(
            "DLP", partial(services.check_dlp, settings), (*_NEEDS_PROJECT, "key"), has_orchestrator
        )
    if settings.bigquery.dataset:
        run = partial(services.check_dataset, settings)
        yield Check("dataset", run, (*_NEEDS_PROJECT, "data"), has_orchestrator, _BIGQUERY_ROLES)
    if settings.beam.uses_dataflow:
        run = partial(services.check_dataflow, settings)
        yield Check("Dataflow", run, _NEEDS_PROJECT, has_orchestrator, "roles/dataflow.developer")
    if settings.beam.uses_dask:
        yield Check("Dask", partial(services.check_dask, settings), ("key",), has_orchestrator)
    if settings.endpoint.name:
        run = partial(services.check_endpoint, settings)
        yield Check("endpoint", run, _NEEDS_PROJECT, has_orchestrator, _VERTEX_ROLE)
    if has_orchestrator:
        yield Check("submission", partial(services.check_submission, settings))
        run = partial(services.check_orchestrator, settings)
        vertex = Check("Vertex", run, _NEEDS_PROJECT, required_role=_VERTEX_ROLE)
        yield vertex if _uses_vertex_pipelines(settings) else Check("Kubeflow", run)


def _plan_container_checks(settings: Settings) -> Iterator[Check]:
    """An unset image or service account is reported by the check of the service that needs it."""
    orchestrator, endpoint, region = settings.orchestrator, settings.endpoint, settings.gcp.region
    if orchestrator.image:
        run = partial(resources.check_image, orchestrator.image, region)
        yield Check("pipeline image", run, _NEEDS_CREDENTIALS)
    if orchestrator.service_account and not orchestrator.host:
        run = partial(resources.check_account, orchestrator.service_account)
        yield Check("pipeline account", run, _NEEDS_CREDENTIALS)
    if endpoint.name and endpoint.image:
        run = partial(resources.check_image, endpoint.image, region)
        yield Check("serving image", run, _NEEDS_CREDENTIALS)
    if endpoint.name and endpoint.service_account:
        run = partial(resources.check_account, endpoint.service_account)
        yield Check("serving account", run, _NEEDS_CREDENTIALS, _has_orchestrator(settings))
