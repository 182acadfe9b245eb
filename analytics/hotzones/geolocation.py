"""Locates each row by its coordinates, else its FIPS code, else its address."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...core.errors import DataError, SettingsError
from ...core.report import format_list
from ...core.tabular.dictionary_arrays import to_numpy
from ...core.tabular.headers import normalize_header
from ...core.tabular.table import ReadOptions, TypedTable, open_table
from ...core.tabular.table_files import TextEncoding
from ...core.tabular.value_parsing import ColumnRole
from . import column_parsing
from .geocoding import geocode_addresses
from .rows import InputRows
from .settings import GeolocationSettings, TableSettings

LOCATION_METHODS = ("coordinates", "fips", "address")

# These include the names in partrec's events and in the Census Bureau's gazetteers.
_LATITUDE_NAMES = ("latitude", "lat", "geoIp_latitude", "INTPTLAT")
_LONGITUDE_NAMES = ("longitude", "lon", "lng", "long", "geoIp_longitude", "INTPTLONG")
_FIPS_NAMES = ("fips", "fips_code", "county_fips", "STCNTY", "GEOID")
_STATE_FIPS_NAMES = ("fipsStateCode", "state_fips")
_COUNTY_FIPS_NAMES = ("fipsCountyCode", "county_fips")

ErrorMasks = dict[str, np.ndarray]  # a row mask for each reason; a row reports the first match


def list_location_columns(settings: TableSettings) -> list[str]:
    """Return every column name that may hold a location. These must be read as raw text."""
    default_names = (
        *_LATITUDE_NAMES,
        *_LONGITUDE_NAMES,
        *_FIPS_NAMES,
        *_STATE_FIPS_NAMES,
        *_COUNTY_FIPS_NAMES,
    )
    configured_names = (settings.latitude, settings.longitude, *settings.fips, *settings.address)
    return [name for name in (*configured_names, *default_names) if name]


def find_coordinate_columns(table: TypedTable, settings: TableSettings) -> list[str]:
    latitude = (
        table.resolve_column(settings.latitude)
        if settings.latitude
        else find_column(table, _LATITUDE_NAMES)
    )
    longitude = (
        table.resolve_column(settings.longitude)
        if settings.longitude
        else find_column(table, _LONGITUDE_NAMES)
    )
    return [latitude, longitude] if latitude and longitude else []


def _find_fips_columns(table: TypedTable, settings: TableSettings) -> list[str]:
    if settings.fips:
        return [table.resolve_column(name) for name in settings.fips]
    state, county = find_column(table, _STATE_FIPS_NAMES), find_column(table, _COUNTY_FIPS_NAMES)
    if state and county:
        return [state, county]
    return [code] if (code := find_column(table, _FIPS_NAMES)) else []


def find_column(table: TypedTable, candidate_names: Sequence[str]) -> str | None:
    matches = (
        name
        for candidate in candidate_names
        for name in table.schema.names
        if normalize_header(name) == normalize_header(candidate)
    )
    return next(matches, None)


@dataclass(frozen=True)
class LocatedRows:
    """The location of each valid row."""

    row_indices: np.ndarray
    latitude: np.ndarray
    longitude: np.ndarray
    method_indices: np.ndarray  # indices into LOCATION_METHODS


class Geolocator:
    def __init__(self, settings: GeolocationSettings, cache_uri: str) -> None:
        self._settings = settings
        self._cache_uri = cache_uri

    def locate_rows(self, rows: InputRows, settings: TableSettings) -> LocatedRows:
        """Reject rows that no method locates, with the error of the first applicable method."""
        detected_columns = find_coordinate_columns(rows.table, settings), _find_fips_columns(
            rows.table, settings
        )
        columns = [
            *detected_columns,
            [rows.table.resolve_column(name) for name in settings.address],
        ]
        if not any(columns):
            raise SettingsError(
                f"None of the {rows.role}' columns ({format_list(rows.table.schema.names)}) "
                "holds a location; set the latitude and longitude, fips or address columns."
            )
        coordinates = np.full((rows.table.row_count, 2), np.nan)
        method_indices = np.full(rows.table.row_count, -1)
        errors = []
        for method_index, locate in enumerate(
            (_locate_by_coordinates, self._locate_by_fips, self._locate_by_address)
        ):
            if (names := columns[method_index]) and (
                pending_mask := rows.valid_mask & (method_indices < 0)
            ).any():
                results, error_masks = locate(rows, names, pending_mask)
                located_mask = pending_mask & _mask_valid(results, error_masks)
                coordinates[located_mask], method_indices[located_mask] = (
                    results[located_mask],
                    method_index,
                )
                errors += [
                    (error_mask, reason, names) for reason, error_mask in error_masks.items()
                ]
        for error_mask, reason, names in errors:
            rows.reject_rows(error_mask & (method_indices < 0), reason, names)
        rows.reject_rows(method_indices < 0, "no place is given")
        row_indices = np.flatnonzero(rows.valid_mask)
        return LocatedRows(
            row_indices,
            coordinates[row_indices, 0],
            coordinates[row_indices, 1],
            method_indices[row_indices],
        )

    def _locate_by_fips(
        self, rows: InputRows, names: list[str], _: np.ndarray
    ) -> tuple[np.ndarray, ErrorMasks]:
        columns = [rows.read_column(name) for name in names]
        codes, has_code = column_parsing.parse_fips_codes(columns), _mask_any_non_empty(columns)
        if not self._settings.gazetteer:
            return _create_nan_coordinates(rows), {
                "a FIPS code needs a gazetteer, and none is set": has_code
            }
        known_codes, coordinates = self._gazetteer
        indices = np.searchsorted(known_codes, codes).clip(max=len(known_codes) - 1)
        is_unknown = known_codes[indices] != codes
        return np.where(is_unknown[:, None], np.nan, coordinates[indices]), {
            "the FIPS code is malformed": has_code & (codes != np.floor(codes)),
            "the FIPS code names a state but no county": is_unknown & (codes % 1000 == 0),
            "the FIPS code is not in the gazetteer": is_unknown & has_code,
        }

    def _locate_by_address(
        self, rows: InputRows, names: list[str], pending_mask: np.ndarray
    ) -> tuple[np.ndarray, ErrorMasks]:
        has_address = pending_mask & _mask_any_non_empty(
            [rows.read_column(name) for name in names], "label"
        )
        coordinates = _create_nan_coordinates(rows)
        if not self._settings.geocoder:
            return coordinates, {"an address needs a geocoder, and none is set": has_address}
        addresses = rows.join_as_text(names, np.flatnonzero(has_address)).dictionary_encode()
        results = geocode_addresses(
            addresses.dictionary.to_pylist(), self._settings, self._cache_uri
        )
        coordinates[has_address] = results[to_numpy(addresses.indices)]
        return coordinates, {
            "the geocoder does not know the address": has_address & np.isnan(coordinates[:, 0])
        }

    @cached_property
    def _gazetteer(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted FIPS codes, and their [codes, 2] coordinates."""
        uri, defaults = self._settings.gazetteer, TableSettings()
        options = ReadOptions(TextEncoding(self._settings.encoding, "places.encoding"))
        with open_table(uri, keys=list_location_columns(defaults), options=options) as table:
            rows = InputRows("gazetteer", table)
            names = find_coordinate_columns(table, defaults)
            fips_names = _find_fips_columns(table, defaults)
            if not (names and fips_names):
                raise DataError(
                    "The gazetteer lacks codes or coordinates; name its columns fips, latitude "
                    "and longitude, or use one of the Census Bureau's."
                )
            coordinates, error_masks = _locate_by_coordinates(rows, names, rows.valid_mask)
            entries = np.column_stack(
                [
                    column_parsing.parse_fips_codes(list(map(rows.read_column, fips_names))),
                    coordinates,
                ]
            )
        entries = np.unique(entries[_mask_valid(entries, error_masks)], axis=0)
        if not len(entries):
            raise DataError("The gazetteer has no row with a code and coordinates; check the file.")
        codes = entries[:, 0]
        if len(duplicates := codes[1:][np.diff(codes) == 0]):
            raise DataError(
                f"The gazetteer has two locations for {duplicates[0]:05.0f}; remove one of them."
            )
        return codes, entries[:, 1:]


def _locate_by_coordinates(
    rows: InputRows, names: list[str], _: np.ndarray
) -> tuple[np.ndarray, ErrorMasks]:
    columns = [rows.read_column(name) for name in names]
    latitude, longitude = map(column_parsing.parse_degrees, columns)
    is_unparsed = np.isnan(latitude) | np.isnan(longitude)
    if is_unparsed.any():
        is_unparsed &= _mask_any_non_empty(columns)
    return np.column_stack([latitude, longitude]), {
        "a coordinate is missing or not a decimal number": is_unparsed,
        "the latitude is not between -90 and 90": np.abs(latitude) > 90,
        "the longitude is not between -180 and 180": np.abs(longitude) > 180,
        "coordinates of 0, 0 stand for an unknown place": (latitude == 0) & (longitude == 0),
    }


def _mask_valid(values: np.ndarray, error_masks: ErrorMasks) -> np.ndarray:
    return ~np.logical_or.reduce([np.isnan(values).any(axis=1), *error_masks.values()])


def _mask_any_non_empty(columns: list[pa.Array], role: ColumnRole = "typed") -> np.ndarray:
    return np.logical_or.reduce([column_parsing.mask_non_empty(column, role) for column in columns])


def _create_nan_coordinates(rows: InputRows) -> np.ndarray:
    return np.full((rows.table.row_count, 2), np.nan)
