"""The Parquet files that list rejected records."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core import storage
from ...warehouse.integrity import verify_files
from ...warehouse.manifest import WarehouseManifest
from ...warehouse.store import Warehouse, create_unique_path
from ...warehouse.views import REJECT_FIELDS
from ..load_manifest import LoadManifest


def store_rejects(
    warehouse: Warehouse, manifest: WarehouseManifest, load_manifest: LoadManifest
) -> None:
    rows = sorted(
        (source, line, reason)
        for source in load_manifest.reject_lines.keys() & load_manifest.files.keys()
        for reason, lines in load_manifest.reject_lines[source].items()
        for line in lines
    )
    if rows:
        columns = [list(column) for column in zip(*rows, strict=True)]
        _write_rejects(warehouse, manifest, pa.table(columns, schema=pa.schema(REJECT_FIELDS)))


def remove_rejects(
    warehouse: Warehouse, manifest: WarehouseManifest, sources: Collection[str]
) -> None:
    """Remove the rejects of `sources`. A file that other logs also use is rewritten."""
    paths = {manifest.files[source].rejects_path for source in sources} - {""}
    for source in sources:
        manifest.files[source].rejects_path = ""
    for path in sorted(paths):
        if retained_sources := [
            source for source, file in manifest.files.items() if file.rejects_path == path
        ]:
            verify_files(warehouse, manifest, [path])
            table = pq.read_table(pa.BufferReader(storage.read_bytes(warehouse.get_uri(path))))
            is_retained = pc.is_in(table["sourceId"], pa.array(retained_sources))
            _write_rejects(warehouse, manifest, table.filter(is_retained))


def _write_rejects(warehouse: Warehouse, manifest: WarehouseManifest, table: pa.Table) -> None:
    path = create_unique_path("rejects", manifest.version + 1)
    with storage.open_writer(warehouse.get_uri(path)) as file:
        pq.write_table(table, file)
    for source in table["sourceId"].unique().to_pylist():
        manifest.files[source].rejects_path = path
