"""Memory-mapped item ids, part numbers and columns. Independent of the model.

Active items come first, sorted by the hash of their id. The withdrawn items of earlier catalogues
follow, and a bundle appends the items that only its logs mention.
Score ties go to the lower row, so tie-breaking is uncorrelated with an item's age or popularity.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from ..core import storage, uris
from ..core.events import COMPONENT_FIELDS
from ..core.mmap_arrays import MIN_VECTORIZED_ROWS
from .alternatives.settings import AlternativesSettings
from .column_index import ColumnIndex
from .columns import ID_COLUMN, NUMBER_COLUMN, ColumnType
from .response_types import Component
from .string_index import StringIndex

IDS_INDEX, NUMBERS_INDEX = "ids", "numbers"  # stored names
STRING_INDEX_COLUMNS = {IDS_INDEX: ID_COLUMN, NUMBERS_INDEX: NUMBER_COLUMN}
COLUMN_DIRECTORY = "column-{}"
PARAMETERS_DIRECTORY, ALTERNATIVES_DIRECTORY = "parameters", "alternatives"
SEARCH_DIRECTORY = "search"
INDEX_DIRECTORIES = (PARAMETERS_DIRECTORY, ALTERNATIVES_DIRECTORY, SEARCH_DIRECTORY)
METADATA_FILE = "parts.json"
_MAX_ITEMS_PER_NUMBER = 100  # a more frequent part number is a placeholder such as TBD


class StoreMetadata(msgspec.Struct, rename={"active_item_count": "listed"}):
    """Format 1 has only the first two fields."""

    active_item_count: int
    columns: dict[str, ColumnType]
    withdrawn_item_count: int = 0
    internal_columns: list[str] = []  # neither component fields nor returned under `extra`
    input_digests: dict[str, str] = {}  # by segment: of everything that it was built from
    index_versions: dict[str, int] = {}  # by directory: the INDEX_VERSION of its builder
    alternatives: AlternativesSettings = AlternativesSettings()  # without the rules file's URI

    @classmethod
    def read(cls, store_uri: str) -> "StoreMetadata":
        return storage.read_json(uris.join(store_uri, METADATA_FILE), cls)

    def write(self, directory: Path) -> None:
        storage.write_json(str(directory / METADATA_FILE), self)


def read_column_types(store_uri: str) -> dict[str, ColumnType]:
    """Reads only the metadata file, so `store_uri` may be remote."""
    return StoreMetadata.read(store_uri).columns


class ItemStore:
    """Its rows are ItemRows if it belongs to a bundle, and CatalogueRows otherwise."""

    def __init__(self, directory: Path) -> None:
        metadata = StoreMetadata.read(str(directory))
        self.active_item_count = metadata.active_item_count
        # The items that have column values and parameters: the active and the withdrawn ones.
        self.described_item_count = metadata.active_item_count + metadata.withdrawn_item_count
        self.index_versions = metadata.index_versions
        self.alternatives_settings = metadata.alternatives
        self.ids = StringIndex(directory, IDS_INDEX)
        self.numbers = StringIndex(directory, NUMBERS_INDEX, ignore_case=True)
        self.columns = {
            name: ColumnIndex(directory / COLUMN_DIRECTORY.format(index), column_type)
            for index, (name, column_type) in enumerate(metadata.columns.items())
        }
        self._extra_columns = [
            name
            for name in self.columns
            if name not in (*COMPONENT_FIELDS, *metadata.internal_columns)
        ]

    @staticmethod
    def append_unlisted(directory: Path, items: pa.Table) -> None:
        """Store only the ids and numbers of `items`, so that a request can name them."""
        for name, column in STRING_INDEX_COLUMNS.items():
            strings = items[column].cast(pa.large_string()).combine_chunks()
            StringIndex.append(directory, name, strings, ignore_case=column == NUMBER_COLUMN)

    def find_rows(self, name: str) -> list:
        """The row whose id is `name`, or else the rows with that part number (one per maker)."""
        rows = self.ids.find_rows(name) or self.numbers.find_rows(
            name.strip(), _MAX_ITEMS_PER_NUMBER + 1
        )
        return rows if len(rows) <= _MAX_ITEMS_PER_NUMBER else []

    def get_display_name(self, row: int) -> str:
        return self.numbers.strings[row] or self.ids.strings[row]

    def get_text_columns(self, rows: np.ndarray, names: Iterable[str]) -> pa.Table:
        numbers = self.numbers.strings.to_arrow().take(rows)
        return pa.table(
            {
                name: numbers
                if name == NUMBER_COLUMN
                else self.columns[name].get_dictionary_array(rows)
                for name in names
            }
        )

    def create_components(
        self, rows: Sequence[int] | np.ndarray, scores: list[float]
    ) -> list[Component]:
        if len(rows) >= MIN_VECTORIZED_ROWS:
            rows = np.asarray(rows)  # once, rather than for each column
        components = list(
            map(
                Component,
                self.ids.strings.take(rows),
                [number or None for number in self.numbers.strings.take(rows)],
                scores,
                *(self.columns[name].get_values(rows) for name in ("maker", "family", "qualified")),
            )
        )
        if self._extra_columns:
            columns = [self.columns[name].get_values(rows) for name in self._extra_columns]
            extras: list[dict] = [{} for _ in components]
            for name, values in zip(self._extra_columns, columns, strict=True):
                for extra, value in zip(extras, values, strict=True):
                    extra[name] = value
            for component, extra in zip(components, extras, strict=True):
                component.extra = extra
        return components
