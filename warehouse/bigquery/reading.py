"""BigQuery queries that are consistent with one warehouse version."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...core import storage, uris
from ...core.errors import DataError
from ...core.report import format_list
from ...core.settings import Paths
from ..manifest import WarehouseManifest
from .dataset import Dataset, load_dialect
from .partition_summaries import EVENTS_TABLE, query_partition_summaries
from .partition_sync import find_stale_days, get_loaded_fields, is_rewrite_pending


def get_exports_uri(paths: Paths) -> str:
    """Return the temporary location of exported query results."""
    return uris.join(paths.data, "exports")


class BigQueryReader:
    def __init__(
        self,
        dataset: Dataset,
        manifest: WarehouseManifest,
        exports_uri: str,
        download_directory: Path,
    ) -> None:
        self._dataset, self._manifest = dataset, manifest
        self._exports_uri, self._download_directory = exports_uri, download_directory
        # The table's `modified` time when it last matched the manifest.
        self._verified_modified_time: datetime | None = None

    def translate_query(self, sql: str) -> str:
        return load_dialect().translate_query(
            sql, get_loaded_fields(self._manifest), self._dataset.format_table_name
        )

    def run_query(self, query: str) -> pa.Table:
        with self._require_manifest_version():
            return self._dataset.run_query(query)

    def download_result(self, query: str) -> list[str]:
        """Return the paths of local Parquet files with the result. Timestamps are naive UTC."""
        self._remove_abandoned_exports()
        name = f"{datetime.now(UTC).date()}-{uuid.uuid4().hex}"
        export_uri = uris.join(self._exports_uri, name)
        local_directory = self._download_directory / name
        try:
            with self._require_manifest_version():
                result_uri = self._dataset.export_query(query, export_uri)
            storage.copy_directory(result_uri, str(local_directory))
            return sorted(map(str, local_directory.glob("*.parquet")))
        finally:
            storage.remove(export_uri)

    @contextmanager
    def _require_manifest_version(self) -> Iterator[None]:
        """Raise DataError if the table differs from the manifest or changes inside the context."""
        table = self._get_table()
        modified_time = table.modified
        if modified_time != self._verified_modified_time:
            loaded = query_partition_summaries(self._dataset)
            is_outdated = is_rewrite_pending(table, self._manifest)
            if stale_days := find_stale_days({} if is_outdated else loaded, self._manifest):
                raise DataError(
                    f"BigQuery differs from warehouse version {self._manifest.version} on "
                    f"{format_list(stale_days)}. Wait for the current load, or run the pipeline."
                )
            self._verified_modified_time = modified_time
        yield
        if self._get_table().modified != modified_time:
            raise DataError("The BigQuery events table changed during the query; try again.")

    def _get_table(self) -> Any:
        if not (table := self._dataset.get_table(EVENTS_TABLE)):
            raise DataError(
                f"BigQuery has no {self._dataset.name}.{EVENTS_TABLE} yet; run the pipeline."
            )
        return table

    def _remove_abandoned_exports(self) -> None:
        yesterday = str(datetime.now(UTC).date() - timedelta(1))
        for name in storage.list_directory(self._exports_uri):
            if name < yesterday:
                storage.remove(uris.join(self._exports_uri, name))
