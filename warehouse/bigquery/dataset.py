"""Access to one BigQuery dataset. Every request has a timeout and retries transient errors."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from ...core.digest import compute_digest
from ...core.errors import SettingsError
from ...core.gcp.clients import (
    GcpSettings,
    create_retry_policy,
    import_optional,
    translate_api_errors,
)
from ...core.settings import Paths
from ...core.uris import join
from .settings import BigQuerySettings

REQUEST_TIMEOUT_SECONDS = 60.0
RETRY_TIMEOUT_SECONDS = 600.0
POLL_INTERVAL_SECONDS = 0.5

_TRANSIENT_REASONS = {
    *("rateLimitExceeded", "backendError", "internalError", "badGateway"),
    *("jobRateLimitExceeded", "jobBackendError", "jobInternalError"),
}
_OWNER_LABEL = "partrec"


class Dataset:
    def __init__(self, client: Any, name: str, paths: Paths) -> None:
        self.name = name
        self.cache_uri = join(paths.aggregates, "bigquery", "partitions.json")
        self._client, self._owner_hash = client, compute_digest(paths.warehouse)
        self._sdk = import_optional("google.cloud.bigquery")
        self._errors = import_optional("google.api_core.exceptions")
        self._reference = self._sdk.DatasetReference(client.project, name)
        retry_policy = create_retry_policy(RETRY_TIMEOUT_SECONDS)
        self._retry = retry_policy.with_predicate(_is_retryable)
        self._request_options = {"retry": self._retry, "timeout": REQUEST_TIMEOUT_SECONDS}
        self._location: str | None = None

    def fetch_metadata(self) -> Any:
        """Return the client's Dataset, or None if missing. Later jobs run in its location."""
        try:
            metadata = self._client.get_dataset(self._reference, **self._request_options)
        except self._errors.NotFound:
            return None
        self._location = metadata.location
        return metadata

    def create_dataset(self, location: str) -> None:
        metadata = self._sdk.Dataset(self._reference)
        metadata.location = location
        with suppress(self._errors.Conflict):
            self._client.create_dataset(metadata, **self._request_options)
        self.fetch_metadata()

    def get_table(self, name: str) -> Any:
        """Return the table or view, or None. Raises SettingsError if another workspace owns it."""
        try:
            table = self._client.get_table(self._reference.table(name), **self._request_options)
        except self._errors.NotFound:
            return None
        if table.labels.get(_OWNER_LABEL) != self._owner_hash:
            raise SettingsError(
                f"The BigQuery table {self.name}.{name} was not created from this paths.data. "
                "Set another bigquery.dataset, or delete the table if it is unused."
            )
        return table

    def define_table(self, name: str, columns: dict[str, str], day_column: str) -> None:
        """Create a table partitioned by `day_column`, or add the missing `columns` to it.

        `columns` maps names to BigQuery types.
        """
        fields = [self._sdk.SchemaField(*column) for column in columns.items()]

        def create_or_update() -> None:
            partitioning = self._sdk.TimePartitioning(field=day_column)
            table = self.get_table(name) or self._create_table(
                name, schema=fields, time_partitioning=partitioning
            )
            existing_names = {field.name.lower() for field in table.schema}
            if missing_fields := [
                field for field in fields if field.name.lower() not in existing_names
            ]:
                table.schema = [*table.schema, *missing_fields]
                self._update_table(table, "schema")

        self._retry(create_or_update)()

    def define_view(self, name: str, query: str) -> None:
        def create_or_update() -> None:
            view = self.get_table(name) or self._create_table(name, view_query=query)
            if view.view_query != query:
                view.view_query = query
                self._update_table(view, "view_query")

        self._retry(create_or_update)()

    def set_label(self, name: str, key: str, value: str) -> None:
        def update_labels() -> None:
            table = self.get_table(name)
            table.labels = {**table.labels, key: value}
            self._update_table(table, "labels")

        self._retry(update_labels)()

    def replace_partition(self, table: Any, day: str, uris: Sequence[str]) -> None:
        """Atomically replace the partition of `day` with the rows of the Parquet files `uris`."""
        # Without the $YYYYMMDD decorator, either call would truncate the entire table.
        partition = self._reference.table(f"{table.table_id}${day.replace('-', '')}")
        if not uris:
            self._client.delete_table(partition, not_found_ok=True, **self._request_options)
            return
        config = self._sdk.LoadJobConfig(
            source_format="PARQUET",
            write_disposition="WRITE_TRUNCATE",
            create_disposition="CREATE_NEVER",
            schema=table.schema,  # otherwise BigQuery applies the last file's schema to all
            ignore_unknown_values=True,
            time_partitioning=table.time_partitioning,
            clustering_fields=table.clustering_fields,
        )
        start_load = self._client.load_table_from_uri
        self._run_job(lambda **job: start_load(uris, partition, job_config=config, **job))

    def run_query(self, query: str) -> pa.Table:
        job = self._run_job(lambda **job: self._client.query(query, job_retry=None, **job))
        rows = job.result(job_retry=None, **self._request_options)
        return rows.to_arrow(create_bqstorage_client=False)

    def export_query(self, query: str, parent_uri: str) -> str:
        """Export the result as Parquet to a new subdirectory of `parent_uri`; return its URI."""
        dialect = load_dialect()

        # A failed job may leave files, so each attempt writes to a separate directory.
        def start_job(job_id: str, **job: Any) -> Any:
            uri_pattern = dialect.quote_text(join(parent_uri, job_id, "*.parquet"))
            options = f"uri = {uri_pattern}, format = 'PARQUET', compression = 'SNAPPY'"
            statement = f"EXPORT DATA OPTIONS ({options}) AS {query}"
            return self._client.query(statement, job_id=job_id, job_retry=None, **job)

        return join(parent_uri, self._run_job(start_job).job_id)

    def format_table_name(self, table: str) -> str:
        """Return the quoted `project.dataset.table` identifier."""
        return load_dialect().quote_text(f"{self._client.project}.{self.name}.{table}", "`")

    def _create_table(self, name: str, **properties: Any) -> Any:
        table = self._sdk.Table(self._reference.table(name))
        table.labels = {_OWNER_LABEL: self._owner_hash}
        for key, value in properties.items():
            setattr(table, key, value)
        with suppress(self._errors.Conflict):
            return self._client.create_table(table, **self._request_options)
        return self.get_table(name)

    def _update_table(self, table: Any, property_name: str) -> None:
        """Not retried: the request carries the etag of `table`, so the caller must reread it."""
        self._client.update_table(
            table, [property_name], retry=None, timeout=REQUEST_TIMEOUT_SECONDS
        )

    def _run_job(self, start_job: Callable[..., Any]) -> Any:
        """Start a job and wait for it. A failed job keeps its id, so each attempt has a new one."""

        def run_attempt() -> Any:
            job_id = f"partrec_{uuid.uuid4().hex}"
            request = {"job_id": job_id, "location": self._location, **self._request_options}
            try:
                job = start_job(**request)
            except self._errors.Conflict:  # the job started, but the response was lost
                job = self._client.get_job(**request)
            while not job.done(**self._request_options):
                time.sleep(POLL_INTERVAL_SECONDS)
            if error := job.exception():
                raise error
            return job

        return self._retry(run_attempt)()


@contextmanager
def open_dataset(paths: Paths, gcp: GcpSettings, bigquery: BigQuerySettings) -> Iterator[Dataset]:
    """Send no request. Client exceptions inside the context are raised as CloudError."""
    sdk = import_optional("google.cloud.bigquery")
    load_dialect()  # reports a missing sqlglot before any work is done
    project = gcp.require_project()
    if not paths.data.startswith("gs://"):
        raise SettingsError(
            "BigQuery loads from a bucket; set paths.data to gs://BUCKET/PREFIX, "
            "or leave bigquery.dataset empty."
        )
    with (
        translate_api_errors(f"use the BigQuery dataset {bigquery.dataset}"),
        closing(sdk.Client(project)) as client,
    ):
        yield Dataset(client, bigquery.dataset, paths)


def load_dialect() -> Any:
    return import_optional(f"{__package__}.dialect")


def _is_retryable(error: Exception) -> bool:
    """The client's default predicate omits a bare 503 or 504, and most job failure reasons."""
    api = import_optional("google.api_core.exceptions")
    auth = import_optional("google.auth.exceptions")
    if isinstance(error, api.PreconditionFailed):  # a table changed between reading and updating
        return True
    if details := getattr(error, "errors", None):
        return details[0].get("reason") in _TRANSIENT_REASONS
    network = import_optional("requests.exceptions")
    return isinstance(
        error,
        api.TooManyRequests
        | api.ServerError
        | auth.TransportError
        | network.ConnectionError
        | network.ChunkedEncodingError
        | network.Timeout,
    )
