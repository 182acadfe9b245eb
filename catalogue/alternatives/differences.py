"""Describes how two parts differ, in the catalogue's own names and spellings."""

from collections.abc import Set

from ..parameters.index import NO_ENTRY, ParameterIndex
from ..response_types import Difference
from .layout import PACKAGE_NAME, QUALIFIED_COLUMN, AlternativesArrays, Criterion


def describe_criterion(
    index: AlternativesArrays,
    criterion: Criterion,
    rows: tuple[int, int],
    value_ids: tuple[int, int],
) -> Difference:
    """`rows` and `value_ids` are those of the original and of the alternative."""
    if criterion.source == "package":
        return _describe_packages(index, rows)
    if criterion.source == "column":
        return _describe_column(index, criterion.name, rows)
    original, alternative = (max(value_id, NO_ENTRY) for value_id in value_ids)
    difference = _describe_entries(index.parameters, original, alternative, criterion.name)
    difference.original = criterion.get_category_label(value_ids[0]) or difference.original
    difference.value = criterion.get_category_label(value_ids[1]) or difference.value
    return difference


def list_all_differences(
    index: AlternativesArrays, original_row: int, rows: list[int]
) -> list[list[Difference]]:
    """The package, qualification and parameters in which each of `rows` differs. Needs no rule."""
    packages = index.parameters.packages
    results = list_parameter_differences(index.parameters, original_row, rows)
    for row, differences in zip(rows, results, strict=True):
        if packages.get_code(row) != packages.get_code(original_row):
            differences.insert(0, _describe_packages(index, (original_row, row)))
        for name in index.mission_columns:
            difference = _describe_column(index, name, (original_row, row))
            if difference.original != difference.value:
                differences.append(difference)
    return results


def list_parameter_differences(
    parameters: ParameterIndex,
    original_row: int,
    rows: list[int],
    ignored_name_ids: Set[int] = frozenset(),
) -> list[list[Difference]]:
    """The parameters that differ, or that only one part states, for each of `rows`."""
    entry_names, entry_codes = parameters.entry_names.data, parameters.entry_codes.data

    def get_entries(row: int) -> dict[int, int]:
        entries = parameters.get_entries(row).tolist()
        return {name: e for e in entries if (name := entry_names[e]) not in ignored_name_ids}

    original, results = get_entries(original_row), []
    for entries in map(get_entries, rows):
        pairs = [(original.get(n, NO_ENTRY), entries.get(n, NO_ENTRY)) for n in original | entries]
        results.append(
            [
                _describe_entries(parameters, first, second)
                for first, second in pairs
                if NO_ENTRY in (first, second) or entry_codes[first] != entry_codes[second]
            ]
        )
    return results


def _describe_entries(
    parameters: ParameterIndex, original: int, alternative: int, name: str = ""
) -> Difference:
    """`name` applies if neither part states the parameter."""
    if (entry := alternative if original == NO_ENTRY else original) != NO_ENTRY:
        name = parameters.names[parameters.entry_names.item(entry)]
    return Difference(
        name,
        None if original == NO_ENTRY else parameters.texts[original],
        None if alternative == NO_ENTRY else parameters.texts[alternative],
    )


def _describe_packages(index: AlternativesArrays, rows: tuple[int, int]) -> Difference:
    return Difference(PACKAGE_NAME, *index.parameters.packages.get_values(rows))


def _describe_column(index: AlternativesArrays, name: str, rows: tuple[int, int]) -> Difference:
    values = index.store.columns[name].get_values(rows)
    return Difference(name, *(map(bool, values) if name == QUALIFIED_COLUMN else values))
