"""The columns of a converted catalogue, and the headers of the user's file that they come from."""

from typing import Literal

import pyarrow as pa

from ..core.errors import DataError, SettingsError, suggest_name
from ..core.events import COMPONENT_FIELDS
from ..core.tabular.headers import normalize_header
from .settings import CatalogueSettings

ColumnType = Literal["text", "number", "flag"]
ID_COLUMN, NUMBER_COLUMN = "componentId", "componentNumber"
DESCRIPTION_COLUMN, PARAMETERS_COLUMN = "description", "parameters"
# Read if the file has them. Unlike COMPONENT_FIELDS, they are otherwise absent from the schema.
OPTIONAL_COLUMNS = (DESCRIPTION_COLUMN, PARAMETERS_COLUMN)
# Parquet field metadata of an optional column that catalogue.extra_columns lists too.
EXTRA_COLUMN_METADATA = {b"partrec.extra": b"true"}


def get_column_type(data_type: pa.DataType) -> ColumnType:
    if pa.types.is_boolean(data_type):
        return "flag"
    is_number = pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
    return "number" if is_number else "text"


def list_extra_columns(schema: pa.Schema) -> list[str]:
    """The columns of a converted catalogue that responses return under `extra`."""
    return [
        field.name
        for field in schema
        if field.name not in (*COMPONENT_FIELDS, *OPTIONAL_COLUMNS)
        or field.metadata == EXTRA_COLUMN_METADATA
    ]


def get_expected_headers(settings: CatalogueSettings) -> dict[str, str]:
    """Return the source header of each column to read."""
    if conflicts := COMPONENT_FIELDS.keys() & settings.extra_columns:
        raise SettingsError(
            f"{min(conflicts)} is always read; remove it from catalogue.extra_columns."
        )
    if PARAMETERS_COLUMN in settings.parameter_columns:
        raise SettingsError(
            "parameters is always read; remove it from catalogue.parameter_columns."
        )
    if settings.parameter_columns and PARAMETERS_COLUMN in settings.extra_columns:
        raise SettingsError(
            "catalogue.parameter_columns adds to the column parameters; "
            "remove parameters from catalogue.extra_columns."
        )
    names = [
        *COMPONENT_FIELDS,
        *OPTIONAL_COLUMNS,
        *settings.extra_columns,
        *settings.parameter_columns,
    ]
    if unknown := settings.columns.keys() - names:
        name = min(unknown)
        raise SettingsError(
            f"catalogue.columns maps {name!r}, which is not a component field; to keep it, "
            f"add it to catalogue.extra_columns, or did you mean {suggest_name(name, names)!r}?"
        )
    return {name: settings.columns.get(name, name) for name in names}


def find_columns(actual_headers: list[str], settings: CatalogueSettings) -> dict[str, int]:
    """Return the index in `actual_headers` of each expected column that the file has."""
    if not actual_headers:
        raise DataError("The catalogue is empty; export it again, or remove it.")
    required = {ID_COLUMN, *settings.columns, *settings.extra_columns, *settings.parameter_columns}
    columns = {}
    for name, header in get_expected_headers(settings).items():
        exact_matches = [index for index, actual in enumerate(actual_headers) if actual == header]
        matches = exact_matches or [
            index
            for index, actual in enumerate(actual_headers)
            if normalize_header(actual) == normalize_header(header)
        ]
        # An export often has several columns named Description. The first is the part's.
        if len(matches) > 1 and (name in required or name not in OPTIONAL_COLUMNS):
            raise DataError(
                f"The catalogue has {len(matches)} columns named {header!r}; rename all but one."
            )
        if matches:
            columns[name] = matches[0]
        elif name in required:
            raise DataError(
                f"The catalogue has no column {header!r}, "
                f"only {', '.join(actual_headers)[:300]!r}; "
                f'set its header in the settings: [catalogue] columns = {{ {name} = "..." }}.'
            )
    return columns
