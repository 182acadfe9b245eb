"""Builds the alternatives index of a catalogue version. layout.py describes its arrays."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ...core import storage
from ...core.arrays import (
    HASH_MULTIPLIER,
    counts_to_offsets,
    downcast_integers,
    factorize_keys,
    invert_permutation,
    mark_run_starts,
)
from ...core.errors import suggest_name
from ...core.mmap_arrays import save_arrays
from ...core.report import Report, format_count
from ..columns import DESCRIPTION_COLUMN
from ..filters import PATH_COLUMN
from ..item_store import ItemStore
from ..parameters.index import ParameterIndex
from .aliases import AliasResolver
from .classification import NO_RULE, classify_parts
from .criteria import CriteriaEncoder, list_radiation_names, mask_complete_profiles
from .encoding import COORDINATE_COUNT
from .layout import METADATA_FILE, QUALIFIED_COLUMN, AlternativesMetadata, RuleLayout
from .rules import RuleSet

_FIXED_INPUT_COLUMNS = ("family", PATH_COLUMN, "style", DESCRIPTION_COLUMN, QUALIFIED_COLUMN)
_SORTED_ENTRY_COUNT = 8  # of a profile without a rule


def select_input_columns(column_names: Iterable[str], rule_set: RuleSet) -> list[str]:
    """The columns that the index depends on, besides those of the parameter index."""
    return [*_FIXED_INPUT_COLUMNS, *list_radiation_names(list(column_names), rule_set)]


def write_alternatives_index(
    directory: Path, store: ItemStore, parameters: ParameterIndex, rule_set: RuleSet
) -> Report:
    encoder = CriteriaEncoder(store, parameters, rule_set)
    row_kinds = _assign_kinds(store, parameters, rule_set)
    listing_columns = [
        store.columns[c] for c in ("family", PATH_COLUMN, "style", *encoder.mission_columns)
    ]
    row_listings, listing_rows = _factorize_columns(
        [parameters.packages.codes, *(column.codes for column in listing_columns)]
    )
    row_profiles, rows = _factorize_columns([row_kinds, parameters.row_sets, row_listings])
    sorter = _ProfileSorter(parameters, row_kinds[rows], rows)
    for kind, name in enumerate(rule_set.rules):
        sorter.add_rule(kind, name, encoder, rule_set)
    sorter.add_other_kinds(len(rule_set.rules))

    order = np.concatenate(sorter.orders)
    profile_ids = invert_permutation(order)
    value_order = profile_ids[np.concatenate(sorter.value_orders)]
    active_profiles = row_profiles[: store.active_item_count]
    complete_count = int(sorter.is_complete[active_profiles].sum())
    row_profiles, rows = profile_ids[row_profiles], rows[order]
    active_profiles = row_profiles[: store.active_item_count]
    row_offsets = counts_to_offsets(np.bincount(active_profiles, minlength=len(rows)))
    arrays = {
        "row_profiles": row_profiles,
        "profile_row_offsets": row_offsets.astype(np.int32),
        "profile_rows": np.argsort(active_profiles, kind="stable").astype(np.int32),
        "profile_sets": parameters.row_sets[rows],
        "profile_listings": downcast_integers(row_listings[rows]),
        "listing_rows": listing_rows,
        "kind_offsets": _find_run_offsets(mark_run_starts(row_kinds[rows])),
        "bucket_offsets": _find_run_offsets(np.concatenate(sorter.bucket_starts)),
        "value_order": value_order,
        "value_ranks": invert_permutation(value_order),
        "codes": np.concatenate(sorter.codes),
        "coordinates": np.ascontiguousarray(np.concatenate(sorter.coordinates, axis=1)),
        "label_masks": np.concatenate(sorter.label_masks),
        "value_ids": np.concatenate(sorter.value_ids).astype(np.int32),
    }
    save_arrays(directory, arrays)
    metadata = AlternativesMetadata(
        sorter.layouts, encoder.mission_columns, sorted(encoder.ignored_name_ids)
    )
    storage.write_json(str(directory / METADATA_FILE), metadata)
    rule_count = int((row_kinds[: store.active_item_count] < len(rule_set.rules)).sum())
    return Report(
        f"{format_count(rule_count, 'part')} of a kind that has a substitution rule, of which "
        f"{complete_count:,} state all that a grade needs",
        notes=_list_unused_names(parameters, rule_set, sorter.layouts),
        metrics={"parts_with_rule": rule_count, "gradable_parts": complete_count},
    )


def _list_unused_names(
    parameters: ParameterIndex, rule_set: RuleSet, layouts: list[RuleLayout]
) -> list[str]:
    """Notes on the user's rules and parameters that apply to no part, and may be misspelt."""
    resolver, notes = AliasResolver(parameters, rule_set.aliases), []
    used_rules = {layout.name for layout in layouts}
    used_rules |= {rule_set.rules[name].base for name in used_rules}
    for name, rule in rule_set.rules.items():
        if not (rule.is_built_in or name in used_rules):
            notes.append(f"rules.{name} matches no part.")
        for parameter in rule.user_parameters if parameters.names else ():
            if not resolver.find_name_ids(parameter, rule.aliases.get(parameter, ())):
                notes.append(
                    f"rules.{name} names `{parameter}`, which no part states; "
                    f"did you mean `{suggest_name(parameter, parameters.names)}`?"
                )
    return notes


def _assign_kinds(store: ItemStore, parameters: ParameterIndex, rule_set: RuleSet) -> np.ndarray:
    """A part without a rule is compared within its family, or else with parts of its schema."""
    kinds = classify_parts(store, parameters, rule_set).astype(np.int64)
    families, paths = store.columns["family"], store.columns[PATH_COLUMN]
    categories = np.where(families.codes, families.codes, paths.codes.astype(np.int64) + (1 << 31))
    schemas = parameters.set_schemas[parameters.row_sets].astype(np.int64) + (1 << 32)
    other_kinds = np.where(kinds == NO_RULE, categories, schemas) + len(rule_set.rules)
    return np.where(kinds >= 0, kinds, other_kinds)


def _factorize_columns(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A dense code for each row's combination of `columns`, and one row for each code."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = keys * HASH_MULTIPLIER + column.astype(np.uint64)
    return factorize_keys(keys)


def _find_run_offsets(is_start: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(is_start), len(is_start)).astype(np.int32)


class _ProfileSorter:
    """Sorts the profiles kind by kind. Profile i has `kinds[i]` and the values of `rows[i]`."""

    def __init__(self, parameters: ParameterIndex, kinds: np.ndarray, rows: np.ndarray) -> None:
        self._parameters, self._kinds, self._rows = parameters, kinds, rows
        self._sets = parameters.row_sets[rows]
        self.is_complete = np.zeros(len(rows), bool)
        self.layouts: list[RuleLayout] = []
        # The chunks of the stored arrays.
        self.orders: list[np.ndarray] = []
        self.value_orders: list[np.ndarray] = []
        self.bucket_starts: list[np.ndarray] = []
        self.codes = [np.empty(0, np.uint8)]
        self.coordinates = [np.empty((COORDINATE_COUNT, 0), np.float32)]
        self.label_masks = [np.empty(0, np.uint64)]
        self.value_ids = [np.empty(0, np.int32)]

    def add_rule(self, kind: int, name: str, encoder: CriteriaEncoder, rule_set: RuleSet) -> None:
        if not len(profiles := np.flatnonzero(self._kinds == kind)):
            return
        sets = self._sets[profiles]
        criteria = encoder.encode_rule(rule_set.rules[name], sets, self._rows[profiles])
        packages, *ranks = (encoded.compute_ranks() for encoded in criteria)
        value_order = np.lexsort([sets, *reversed(ranks)])
        order = value_order[np.argsort(packages[value_order], kind="stable")]
        key_count = sum(encoded.criterion.is_key for encoded in criteria[1:])
        self._add_orders(profiles, order, value_order, [packages, *ranks[:key_count]])
        self.is_complete[profiles] = mask_complete_profiles(criteria)
        code_offset = sum(map(len, self.codes))
        self.layouts.append(
            RuleLayout(name, rule_set.find_root(name), [c.criterion for c in criteria], code_offset)
        )
        for encoded in criteria:
            encoded.criterion.value_offset = sum(map(len, self.value_ids))
            self.codes.append(encoded.codes[order])
            self.coordinates.append(encoded.coordinates)
            self.label_masks.append(encoded.label_masks)
            self.value_ids.append(encoded.value_ids)

    def add_other_kinds(self, first_kind: int) -> None:
        """The two orders start from opposite ends of a set, so they have different neighbours."""
        parameters, profiles = self._parameters, np.flatnonzero(self._kinds >= first_kind)
        kinds, sets = self._kinds[profiles], self._sets[profiles]
        packages = parameters.packages.codes[self._rows[profiles]]
        starts = parameters.set_offsets[sets].astype(np.int64)
        ends = parameters.set_offsets[1:][sets].astype(np.int64)

        def get_entries(positions: np.ndarray) -> np.ndarray:
            entries = np.zeros(len(sets), parameters.set_entries.dtype)
            mask = (starts <= positions) & (positions < ends)
            entries[mask] = parameters.set_entries[positions[mask]]
            return entries

        depths = range(_SORTED_ENTRY_COUNT)[::-1]
        order = np.lexsort([sets, *(get_entries(starts + d) for d in depths), packages, kinds])
        value_order = np.lexsort([sets, *(get_entries(ends - 1 - d) for d in depths), kinds])
        self._add_orders(profiles, order, value_order, [kinds, packages])

    def _add_orders(
        self, profiles: np.ndarray, order: np.ndarray, value_order: np.ndarray, keys: list
    ) -> None:
        self.orders.append(profiles[order])
        self.value_orders.append(profiles[value_order])
        self.bucket_starts.append(mark_run_starts(*(key[order] for key in keys)))
