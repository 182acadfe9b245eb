"""The stored form of the alternatives index.

A listing is a distinct combination of category, package, qualification and radiation columns. A
profile is a distinct (kind, parameter set, listing), so a comparison is made once for all its rows.

Profiles are numbered by kind, then package, then values. A bucket is a run of them with the same
package and the same required `equal` values, so it contains every graded alternative. The value
order sorts each kind by values alone, which puts the same part in other packages nearby.
"""

from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from ...core import storage
from ...core.mmap_arrays import load_array
from ..item_store import ItemStore
from ..parameters.index import NO_ENTRY, ParameterIndex
from .rules import Comparison, Presence

METADATA_FILE = "alternatives.json"
PACKAGE_NAME, QUALIFIED_COLUMN = "Package", "qualified"


class Criterion(msgspec.Struct):
    """A constraint of a rule, resolved against the catalogue."""

    name: str
    source: Literal["parameter", "package", "column"]
    comparison: Comparison
    presence: Presence
    must_be_stated: bool = False  # by the original part, for any grade above `similar`
    is_mission_critical: bool = False  # the qualification or a radiation rating
    value_offset: int = 0  # of its code 0, in the arrays of values
    category_labels: list[str] = []  # label i has the value id `NO_ENTRY - 1 - i`

    def get_category_label(self, value_id: int) -> str | None:
        return self.category_labels[NO_ENTRY - 1 - value_id] if value_id < NO_ENTRY else None

    @property
    def is_key(self) -> bool:
        """Whether all the profiles of a bucket have the same value."""
        return self.comparison == "equal" and self.presence == "required"


class RuleLayout(msgspec.Struct):
    name: str
    root: str  # the most general rule that it is based on
    criteria: list[Criterion]
    code_offset: int  # of its [criteria, profiles] matrix in `codes`


class AlternativesMetadata(msgspec.Struct):
    rules: list[RuleLayout]  # by kind. The later kinds have no rule.
    mission_columns: list[str]  # the qualification and the radiation ratings
    ignored_name_ids: list[int]  # parameters that say nothing about the part itself


class AlternativesArrays:
    def __init__(self, directory: Path, store: ItemStore, parameters: ParameterIndex) -> None:
        self.store, self.parameters = store, parameters
        metadata = storage.read_json(str(directory / METADATA_FILE), AlternativesMetadata)
        self.rules, self.mission_columns = metadata.rules, metadata.mission_columns
        self.ignored_name_ids = set(metadata.ignored_name_ids)
        load = partial(load_array, directory)
        self.row_profiles = load("row_profiles")  # [active and withdrawn rows]
        self.profile_row_offsets = load("profile_row_offsets")  # [profiles + 1]
        self.profile_rows = load("profile_rows")  # [active rows]
        self.profile_sets = load("profile_sets")
        self.profile_listings = load("profile_listings")
        self.listing_rows = load("listing_rows")  # one row of each listing

        self.kind_offsets = load("kind_offsets")  # [kinds + 1], into the profiles
        self.bucket_offsets = load("bucket_offsets")  # [buckets + 1], into the profiles
        self.value_order = load("value_order")  # a permutation of the profiles
        self.value_ranks = load("value_ranks")  # its inverse

        self.codes = load("codes")
        self.coordinates = load("coordinates")  # [COORDINATE_COUNT, values]
        self.label_masks = load("label_masks")  # [values]
        self.value_ids = load("value_ids")  # [values]: a parameter's entry, or a column's code
