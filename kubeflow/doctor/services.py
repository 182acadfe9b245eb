"""Checks of the services that steps use, with the same clients and validation as a run."""

from contextlib import suppress

from google.api_core.exceptions import NotFound
from msgspec.structs import replace

from ...components.beam import dask_cluster, dataflow
from ...core.errors import SettingsError
from ...core.gcp import vertex
from ...core.gcp.clients import translate_api_errors
from ...core.pseudonyms import Key, require_same_pseudonyms
from ...core.report import format_count
from ...ingest.privacy.dlp import DlpHasher
from ...pipeline.config.settings import Settings
from ...serving.vertex import calls
from ...warehouse.bigquery.dataset import open_dataset
from ...warehouse.store import Warehouse
from .. import jobs
from . import buckets, resources
from .checks import CHECK_TIMEOUT_SECONDS, CheckWarning

# The name prefix of the regions in each BigQuery multi-region.
_REGION_PREFIXES = {"us": "us-", "eu": "europe-"}


def check_dlp(settings: Settings) -> str:
    dlp = DlpHasher(Key.load(settings.paths.key), settings.gcp, CHECK_TIMEOUT_SECONDS / 2)
    stored_sample = Warehouse(settings.paths.warehouse).read_manifest().pseudonym_sample
    require_same_pseudonyms(stored_sample, dlp.pseudonym_sample)
    if dlp.agrees_with_key:
        return "its pseudonym of a sample value matches partrec's"
    return "its pseudonyms differ from partrec's, so user ids and e-mails are hashed locally"


def check_dataset(settings: Settings) -> str:
    name = settings.bigquery.dataset
    with open_dataset(settings.paths, settings.gcp, settings.bigquery) as dataset:
        metadata = dataset.fetch_metadata()
        if metadata:
            dataset.get_table("events")  # raises if the table belongs to another workspace
    location = metadata.location.lower() if metadata else settings.gcp.region
    bucket_location = buckets.get_location(settings.paths.data)
    is_in_multi_region = location in _REGION_PREFIXES and bucket_location.startswith(
        _REGION_PREFIXES[location]
    )
    if location != bucket_location and not is_in_multi_region:
        raise SettingsError(
            f"BigQuery cannot load into {location} from a bucket in {bucket_location}; "
            "keep the dataset and paths.data in one location."
        )
    if not metadata:
        raise CheckWarning(f"There is no dataset {name}; create it, or let the first run do so.")
    if metadata.default_table_expiration_ms or metadata.default_partition_expiration_ms:
        raise CheckWarning(
            f"Events in {name} will expire; remove the dataset's default expiration."
        )
    return f"{name}, in {location}"


def check_dataflow(settings: Settings) -> str:
    options = dataflow.build_job_options(settings.beam, "doctor", 1).get_all_options()
    path = "v1b3/projects/{project}/locations/{region}/jobs?pageSize=1".format(**options)
    with translate_api_errors("list Dataflow jobs"):
        resources.send_request("dataflow", path)
    if not (account := options["service_account_email"]):
        raise CheckWarning(
            "The workers would run as Compute Engine's service account, which is a project editor; "
            "add --service_account_email to beam.options."
        )
    return f"in {options['region']}, as {account}"


def check_dask(settings: Settings) -> str:
    timeout_seconds = min(settings.beam.timeout_seconds, int(CHECK_TIMEOUT_SECONDS / 3))
    beam = replace(settings.beam, timeout_seconds=timeout_seconds)
    worker_count = dask_cluster.check_workers(beam, settings.paths)
    return f"{format_count(worker_count, 'worker')} at {beam.runner}"


def check_endpoint(settings: Settings) -> str:
    endpoint, gcp = settings.endpoint, settings.gcp
    endpoint.require_deployable(settings.paths, gcp)
    with translate_api_errors(f"find the endpoint {endpoint.name}"), suppress(NotFound):
        client = vertex.create_vertex_client("Endpoint", gcp)
        resource = calls.call_api(client.get_endpoint, name=endpoint.get_resource_name(gcp))
        return f"{endpoint.name}, {'serving' if resource.traffic_split else 'with no model yet'}"
    return f"{endpoint.name}, which the first push will create"


def check_submission(settings: Settings) -> str:
    return f"artifacts go to {jobs.build_pipeline_job(settings).root}"


def check_orchestrator(settings: Settings) -> str:
    jobs.create_client(settings).check_access()
    return f"{settings.orchestrator.host or settings.gcp.parent} lists its runs"
