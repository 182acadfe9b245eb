"""A catalogue version: an item store and its indexes, independent of every model.

A version consists of segments, each of which is a directory or a few arrays with a common prefix.
A segment whose inputs have the same digest as in the previous version is linked, not rebuilt.
"""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ...catalogue.column_index import ColumnIndex
from ...catalogue.columns import (
    ID_COLUMN,
    NUMBER_COLUMN,
    OPTIONAL_COLUMNS,
    PARAMETERS_COLUMN,
    get_column_type,
)
from ...catalogue.index_segments import (
    INDEX_VERSIONS,
    IndexOptions,
    list_requirement_problems,
    plan_index_segments,
)
from ...catalogue.item_store import COLUMN_DIRECTORY, STRING_INDEX_COLUMNS, ItemStore, StoreMetadata
from ...catalogue.manifest import CatalogueManifest
from ...catalogue.part_files import PartFiles
from ...catalogue.profile import compute_components_digest, profile_catalogue
from ...catalogue.segments import Segment, link_segments
from ...catalogue.string_index import StringIndex, hash_strings
from ...core.arrays import HASH_MULTIPLIER, factorize_keys
from ...core.checksums import hash_directory, hash_file
from ...core.digest import compute_digest
from ...core.errors import DataError
from ...core.mmap_arrays import save_arrays
from ...core.report import Report
from ..model.features import FEATURE_COLUMNS, extract_feature_values, serialize_feature_specs

log = logging.getLogger(__name__)

BATCH_SIZE = 1 << 18
# Stored names: each item's feature group, and the row of one member of each group.
FEATURE_GROUPS_ARRAY, GROUP_REPRESENTATIVES_ARRAY = "kind_of", "kind_examples"
FEATURE_GROUPS_SEGMENT = "kind"


def compute_config_digest(options: IndexOptions) -> str:
    """A digest of everything except the parts that a catalogue version depends on."""
    return compute_digest(serialize_feature_specs(), options.compute_digest())


def write_catalogue_store(
    parts: PartFiles,
    output_directory: Path,
    options: IndexOptions | None = None,
    column_digests: Mapping[str, str] | None = None,
    previous_uri: str | None = None,
) -> tuple[CatalogueManifest, Report]:
    """Return the version's manifest without writing it, and the reports of its new indexes.

    `column_digests` are those of `parts.active_file`, if they are known already.
    """
    if not parts.active_count:
        raise DataError("The catalogue has no parts to recommend; export it again.")
    options = options or IndexOptions()
    column_digests = column_digests or profile_catalogue(parts.active_file).column_digests
    withdrawn_digest = parts.withdrawn_file and hash_file(parts.withdrawn_file)
    digests = {
        name: compute_digest(name, column_digests.get(name), withdrawn_digest)
        for name in parts.schema.names
    }
    columns = _list_indexed_columns(parts)
    store_segments = _plan_store_segments(parts, output_directory, columns, digests)
    index_segments = plan_index_segments(parts, output_directory, digests, options)
    metadata = StoreMetadata(
        parts.active_count,
        {name: get_column_type(parts.schema.field(name).type) for name in columns},
        parts.count - parts.active_count,
        [name for name in OPTIONAL_COLUMNS if name in columns and name not in parts.extra_columns],
        {segment.name: segment.input_digest for segment in (*store_segments, *index_segments)},
        INDEX_VERSIONS,
        replace(options.alternatives, rules=""),
    )
    metadata.write(output_directory)
    checksums, linked = link_segments(previous_uri, output_directory, metadata.input_digests)

    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(s.write) for s in store_segments if s.name not in linked]
        for future in futures:
            future.result()
    # Raises if the column is absent, before the slow builders run.
    options.alternatives.get_stock_column(ItemStore(output_directory).columns)
    reports = [_write_index(segment) for segment in index_segments if segment.name not in linked]
    checksums = hash_directory(output_directory, checksums)
    components_digest = compute_components_digest(column_digests)
    report = _merge_reports(reports)
    report.problems += list_requirement_problems(output_directory)
    version = compute_digest(metadata)
    return CatalogueManifest(version, checksums, components_digest, report.problems), report


def _write_index(segment: Segment) -> Report:
    log.info("indexing the catalogue: %s", segment.name)
    started = time.monotonic()
    report = segment.write() or Report("")
    report.metrics[f"{segment.name}_seconds"] = round(time.monotonic() - started, 3)
    pa.default_memory_pool().release_unused()  # the next builder may allocate through NumPy
    return report


def _list_indexed_columns(parts: PartFiles) -> list[str]:
    """The columns that get a ColumnIndex. `parameters` has an index of its own."""
    excluded = {ID_COLUMN, NUMBER_COLUMN, PARAMETERS_COLUMN} - {*parts.extra_columns}
    return [name for name in parts.schema.names if name not in excluded]


def _plan_store_segments(
    parts: PartFiles, directory: Path, columns: list[str], digests: Mapping[str, str]
) -> list[Segment]:
    def save_string_index(name: str, column: str) -> None:
        strings = parts.read_column(column).cast(pa.large_string()).combine_chunks()
        ignore_case = column == NUMBER_COLUMN
        StringIndex.save(directory, name, strings.take(parts.order), ignore_case=ignore_case)

    def save_column(name: str, column: str) -> None:
        values = parts.read_column(column)
        ColumnIndex.save(directory / name, values, parts.order, parts.active_count)

    column_segments = {COLUMN_DIRECTORY.format(index): name for index, name in enumerate(columns)}
    feature_digests = [digests[name] for name in FEATURE_COLUMNS]
    return [
        Segment(
            FEATURE_GROUPS_SEGMENT,
            compute_digest(feature_digests, serialize_feature_specs()),
            partial(_save_feature_groups, parts, directory),
        ),
        *(
            Segment(name, digests[column], partial(save_string_index, name, column))
            for name, column in STRING_INDEX_COLUMNS.items()
        ),
        *(
            Segment(name, digests[column], partial(save_column, name, column))
            for name, column in column_segments.items()
        ),
    ]


def _save_feature_groups(parts: PartFiles, directory: Path) -> None:
    """Items with the same value of every feature form a feature group."""
    table = pa.table({name: parts.read_column(name) for name in FEATURE_COLUMNS})
    batches = (table[start : start + BATCH_SIZE] for start in range(0, len(table), BATCH_SIZE))
    keys = np.concatenate(list(map(_hash_features, batches)))
    group_indices, representatives = factorize_keys(keys[parts.order])
    save_arrays(
        directory,
        {FEATURE_GROUPS_ARRAY: group_indices, GROUP_REPRESENTATIVES_ARRAY: representatives},
    )


def _hash_features(items: pa.Table) -> np.ndarray:
    keys = np.zeros(len(items), np.uint64)
    for values, indices in extract_feature_values(items):
        encoded = values.fill_null("").dictionary_encode()
        keys *= HASH_MULTIPLIER
        keys += hash_strings(encoded.dictionary)[encoded.indices.to_numpy()][indices]
    return keys


def _merge_reports(reports: list[Report]) -> Report:
    return Report(
        "",
        notes=[note for report in reports for note in (report.summary, *report.notes) if note],
        problems=[problem for report in reports for problem in report.problems],
        metrics={name: value for report in reports for name, value in report.metrics.items()},
    )
