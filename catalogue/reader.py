"""Converts the user's catalogue to Parquet with a fixed schema and one row per part.

The file is parsed once, to find duplicate ids and infer column types. Its text is spooled to a
temporary file and converted from there. Only the ids stay in memory.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core import storage
from ..core.arrays import mark_run_starts
from ..core.concurrency import map_in_threads
from ..core.errors import DataError
from ..core.events import COMPONENT_FIELDS
from ..core.report import Report, format_count
from ..core.tabular import value_parsing
from ..core.tabular.readers import TableReader, TextEncoding, open_table_reader
from .columns import (
    EXTRA_COLUMN_METADATA,
    ID_COLUMN,
    OPTIONAL_COLUMNS,
    PARAMETERS_COLUMN,
    find_columns,
    get_expected_headers,
)
from .parameter_text import add_members, clean_objects, to_json_text
from .part_files import write_parts
from .settings import CatalogueSettings
from .string_index import hash_strings

READER_VERSION = 2  # increment it when the output changes, so that unchanged files are read again
_TOTAL_ROW_LABELS = pa.array(["total", "totals", "total:", "grand total"])
_ROUNDED_ID_PATTERN = r"(?i)^\d\.\d+e\+\d+$"
_POINT_ZERO = r"\.0+$"
_EXPECTED_VALUES = {"qualified": "yes or no", PARAMETERS_COLUMN: "a JSON object"}

_TextBatches = Generator[dict[str, pa.Array], None, None]


@dataclass(frozen=True)
class _SourceProfile:
    keep_mask: np.ndarray  # bool [rows of the file]
    duplicate_ids: pa.Array  # the id of each row that duplicates a previous row's
    number_parsers: dict[str, Callable[[pa.Array], pa.Array]]  # by numeric extra column
    float_id_columns: set[str]  # id columns that were saved as 12.0


def convert_catalogue(
    source_uri: str,
    target_uri: str,
    settings: CatalogueSettings,
    on_parts: Callable[[pa.Table], None] = lambda parts: None,
) -> Report:
    """Write COMPONENT_FIELDS and the optional and extra columns to `target_uri`, atomically.

    `on_parts` receives each table that is written.
    """
    with tempfile.TemporaryFile() as spool:
        with _open_catalogue(source_uri, settings) as reader:
            columns = find_columns(reader.headers, settings)
            text_batches = map_in_threads(
                partial(_normalize_batch, names=columns, settings=settings),
                reader.read_batches(list(columns.values())),
                thread_count=1,
            )
            with closing(_write_spool(text_batches, columns, spool)) as batches:
                profile = _profile_catalogue(batches, columns, settings, reader.separator)
        schema, losses = _create_schema(columns, profile, settings), _LossCounter()
        tables = _convert_batches(_read_spool(spool), profile, schema, settings, losses)
        with storage.open_writer(target_uri) as file:
            write_parts(file, schema, _observe_tables(tables, on_parts))

    part_count, duplicate_count = int(profile.keep_mask.sum()), len(profile.duplicate_ids)
    notes = losses.format_notes()
    if duplicate_count:
        notes.append(
            f"Skipped {format_count(duplicate_count, 'catalogue row')} with a duplicate id, "
            f"such as {profile.duplicate_ids[0].as_py()!r}."
        )
    if missing_fields := [name for name in COMPONENT_FIELDS if name not in columns]:
        notes.append(
            f"The catalogue has no column for {', '.join(missing_fields)}; "
            "map other headers to these fields in catalogue.columns."
        )
    return Report(
        summary=f"{format_count(part_count, 'part')} in the catalogue",
        notes=notes,
        metrics={
            "catalogue_rows": part_count + duplicate_count + losses.missing_id_count,
            "catalogue_parts": part_count,
            "catalogue_duplicates": duplicate_count,
            "catalogue_rows_without_id": losses.missing_id_count,
        },
    )


def find_fields(uri: str, settings: CatalogueSettings) -> list[str]:
    """Return the fields that have a column. Validates the header as `convert_catalogue` does."""
    with _open_catalogue(uri, settings) as reader:
        return list(find_columns(reader.headers, settings))


def _open_catalogue(uri: str, settings: CatalogueSettings) -> AbstractContextManager[TableReader]:
    encoding = TextEncoding(settings.encoding, "catalogue.encoding")
    return open_table_reader(uri, get_expected_headers(settings).values(), encoding)


def _observe_tables(
    tables: Iterable[pa.Table], observe: Callable[[pa.Table], None]
) -> Iterator[pa.Table]:
    for table in tables:
        yield table
        observe(table)  # while it is being written


def _create_schema(
    columns: Iterable[str], profile: _SourceProfile, settings: CatalogueSettings
) -> pa.Schema:
    names = [name for name in columns if name in (*OPTIONAL_COLUMNS, *settings.extra_columns)]
    if settings.parameter_columns and PARAMETERS_COLUMN not in names:
        names.append(PARAMETERS_COLUMN)
    fields = [
        pa.field(
            name,
            pa.float64() if name in profile.number_parsers else pa.string(),
            metadata=EXTRA_COLUMN_METADATA if name in settings.extra_columns else None,
        )
        for name in names
    ]
    return pa.schema([*pa.schema(COMPONENT_FIELDS), *fields])


def _normalize_batch(
    batch: list[pa.Array], names: Iterable[str], settings: CatalogueSettings
) -> dict[str, pa.Array]:
    """Convert to text. Ids are not Unicode-normalized, so that they match the logs' ids."""
    texts = {}
    for name, column in zip(names, batch, strict=True):
        is_nested = pa.types.is_nested(column.type)
        if is_nested and name not in OPTIONAL_COLUMNS:
            raise DataError(
                f"The catalogue's column {name} has the nested type {column.type}; "
                "export it with single values."
            )
        if name == PARAMETERS_COLUMN and name not in settings.extra_columns:
            texts[name] = to_json_text(column)
        elif name == ID_COLUMN:
            texts[name] = value_parsing.nullify_missing(value_parsing.to_trimmed_text(column))
        else:
            text = value_parsing.to_normalized_text(to_json_text(column) if is_nested else column)
            texts[name] = value_parsing.nullify_missing(text)
    return texts


def _write_spool(
    batches: Iterable[dict[str, pa.Array]], names: Iterable[str], spool: IO[bytes]
) -> _TextBatches:
    """Yield `batches`, and append each to `spool`."""
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    with pa.ipc.new_stream(spool, schema) as writer:
        for batch in batches:
            writer.write_batch(pa.RecordBatch.from_pydict(batch, schema))
            yield batch


def _read_spool(spool: IO[bytes]) -> _TextBatches:
    spool.seek(0)
    for batch in pa.ipc.open_stream(spool):
        yield dict(zip(batch.schema.names, batch.columns, strict=True))


def _profile_catalogue(
    batches: _TextBatches,
    columns: dict[str, int],
    settings: CatalogueSettings,
    separator: str | None,
) -> _SourceProfile:
    number_profiles = {name: value_parsing.NumberProfile() for name in settings.extra_columns}
    float_id_columns = columns.keys() & {ID_COLUMN, "familyId"}
    id_chunks = []
    for batch in batches:
        is_total = pc.is_in(pc.ascii_lower(batch[ID_COLUMN]), value_set=_TOTAL_ROW_LABELS)
        batch[ID_COLUMN] = pc.if_else(is_total, None, batch[ID_COLUMN])
        id_chunks.append(batch[ID_COLUMN])
        has_plus_sign = pc.match_substring(batch[ID_COLUMN], "+")  # cheaper than a regex
        candidates = batch[ID_COLUMN].filter(has_plus_sign)
        rounded_ids = candidates.filter(pc.match_substring_regex(candidates, _ROUNDED_ID_PATTERN))
        if len(rounded_ids):
            raise DataError(
                f"The catalogue's id {rounded_ids[0].as_py()!r} was rounded as a number; "
                "export the ids as text."
            )
        for name in list(float_id_columns):
            is_float_formatted = pc.match_substring_regex(batch[name], rf"^\d+{_POINT_ZERO}")
            if not pc.all(is_float_formatted, min_count=0).as_py():
                float_id_columns.remove(name)
        for name, number_profile in number_profiles.items():
            number_profile.add(batch[name].filter(batch[ID_COLUMN].is_valid()))

    ids = pa.chunked_array(id_chunks, pa.string()).cast(pa.large_string()).combine_chunks()
    if ids.null_count == len(ids):
        raise DataError("The catalogue lists no part with an id; export it again, or remove it.")
    keep_mask = ids.is_valid().to_numpy(zero_copy_only=False)
    duplicate_indices = _find_duplicates(ids)
    keep_mask[duplicate_indices] = False
    parsers: dict[str, Callable[[pa.Array], pa.Array]] = {
        name: partial(profile.parse_column, decimal_mark=profile.get_decimal_mark(name, separator))
        for name, profile in number_profiles.items()
        if profile.is_numeric()
    }
    return _SourceProfile(keep_mask, ids.take(duplicate_indices), parsers, float_id_columns)


def _find_duplicates(ids: pa.Array) -> np.ndarray:
    """The rows whose id occurs in an earlier row."""
    # Sorting hashes is faster than sorting text, and needs far less memory than a hash table.
    hashes = hash_strings(ids)
    sorted_hashes = np.sort(hashes)
    repeated_hashes = pa.array(np.unique(sorted_hashes[~mark_run_starts(sorted_hashes)]))
    rows = pc.indices_nonzero(pc.is_in(pa.array(hashes), value_set=repeated_hashes))
    rows = rows.take(pc.sort_indices(ids.take(rows)))  # stable, so each id's first row is first
    sorted_ids = ids.take(rows)
    return rows[1:].filter(pc.equal(sorted_ids[1:], sorted_ids[:-1])).to_numpy()


class _LossCounter:
    """Counts the rows and values of the source that the output omits."""

    def __init__(self) -> None:
        self.missing_id_count = 0
        self._invalid_counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add_invalid_values(self, name: str, unparsed: pa.Array) -> None:
        if len(invalid := value_parsing.nullify_missing(unparsed, "typed").drop_null()):
            self._invalid_counts[name] += len(invalid)
            self._examples.setdefault(name, invalid[0].as_py()[:40])

    def format_notes(self) -> list[str]:
        notes = [
            f"Left {name} empty for {format_count(count, 'part')}: {self._examples[name]!r} is not "
            f"{_EXPECTED_VALUES.get(name, 'a number like the others')}."
            for name, count in self._invalid_counts.items()
        ]
        if self.missing_id_count:
            notes.append(
                f"Skipped {format_count(self.missing_id_count, 'catalogue row')} without an id."
            )
        return notes


def _convert_batches(
    batches: _TextBatches,
    profile: _SourceProfile,
    schema: pa.Schema,
    settings: CatalogueSettings,
    losses: _LossCounter,
) -> Iterator[pa.Table]:
    start = 0
    for batch in batches:
        keep_mask = profile.keep_mask[start : start + len(batch[ID_COLUMN])]
        start += len(keep_mask)
        if not keep_mask.all():
            is_non_empty = np.any(
                [text.is_valid().to_numpy(False) for text in batch.values()], axis=0
            )
            losses.missing_id_count += int((is_non_empty & ~keep_mask).sum())
            batch = {name: text.filter(pa.array(keep_mask)) for name, text in batch.items()}
        parts = {field.name: pa.nulls(keep_mask.sum(), field.type) for field in schema}
        for name, text in batch.items():
            if name not in parts:  # only a parameter column
                continue
            if name in profile.float_id_columns:
                parts[name] = pc.replace_substring_regex(text, _POINT_ZERO, "")
            elif name == PARAMETERS_COLUMN and name not in settings.extra_columns:
                parts[name], invalid_values = clean_objects(text)
                losses.add_invalid_values(name, invalid_values)
            elif schema.field(name).type == pa.string():
                parts[name] = text
            else:
                parts[name] = profile.number_parsers.get(name, value_parsing.parse_booleans)(text)
                losses.add_invalid_values(name, text.filter(parts[name].is_null()))
        if members := {name: batch[name] for name in settings.parameter_columns}:
            parts[PARAMETERS_COLUMN] = add_members(parts[PARAMETERS_COLUMN], members)
        yield pa.table(parts, schema)
    losses.missing_id_count -= len(profile.duplicate_ids)  # counted above, but they have an id
