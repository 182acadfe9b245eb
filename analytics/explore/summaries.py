"""What the site needs to know about the catalogue and about one part, beyond predictions."""

import re
from datetime import date

import msgspec

from ...catalogue.filters import PATH_COLUMN, PATH_SEPARATORS
from ...catalogue.parameters.field import ParameterField
from ...catalogue.response_types import Component
from ...catalogue.served_catalogue import NO_ROW
from ...recommender.recommender import Recommender

_PATH_LEVEL = re.compile(f"[^{re.escape(''.join(PATH_SEPARATORS).replace(' ', ''))}]+")


class ModelSummary(msgspec.Struct, rename="camel"):
    version: str
    trained_through: date


class CatalogueSummary(msgspec.Struct, rename="camel"):
    """`field_types` has "text", "number", "flag" or "quantity" for each column and parameter."""

    part_count: int
    columns: list[str]
    field_types: dict[str, str]
    model: ModelSummary | None
    is_searchable: bool  # false for a catalogue that release 0.1.0 built


class Category(msgspec.Struct):
    """One level of a family path. A filter on `path` selects it and its descendants."""

    name: str
    path: str


class PartSummary(msgspec.Struct, rename="camel"):
    part: Component
    is_withdrawn: bool
    categories: list[Category]


def summarize_catalogue(recommender: Recommender) -> CatalogueSummary:
    catalogue, bundle = recommender.catalogue, recommender.bundle
    field_types: dict[str, str] = {}
    if parameters := catalogue.parameters:
        for name_id, name in enumerate(parameters.names):
            is_numeric = ParameterField(parameters, name_id).is_numeric
            field_types[name] = "quantity" if is_numeric else "text"
    field_types |= {name: column.column_type for name, column in catalogue.columns.items()}
    model = (
        ModelSummary(bundle.info.version, bundle.info.trained_through.date()) if bundle else None
    )
    return CatalogueSummary(
        catalogue.active_item_count,
        [*catalogue.columns],
        field_types,
        model,
        catalogue.search_index is not None,
    )


def summarize_part(recommender: Recommender, name: str) -> PartSummary | None:
    """Describe the part with the id or part number `name`, even if it is withdrawn.

    Returns None if no catalogue has listed it.
    """
    catalogue = recommender.catalogue
    rows = [row for row in catalogue.find_rows(name) if catalogue.to_catalogue_row(row) != NO_ROW]
    if not rows:
        return None
    row = max(rows, key=catalogue.is_active_row)
    components = catalogue.create_components([row], [0.0])
    catalogue.add_details(components, [row])
    (path,) = catalogue.columns[PATH_COLUMN].get_values([catalogue.to_catalogue_row(row)])
    categories = split_path(path or "", components[0].family or "")
    return PartSummary(components[0], not catalogue.is_active_row(row), categories)


def split_path(path: str, family: str = "") -> list[Category]:
    """The levels of a family path, from the root. A final `family` such as "RS232/485" is one."""
    parent_path = path.removesuffix(family)
    if parent_path != path and parent_path.rstrip().endswith(PATH_SEPARATORS):
        return [*split_path(parent_path), Category(family, path)]
    return [
        Category(name, path[: level.end()].rstrip())
        for level in _PATH_LEVEL.finditer(path)
        if (name := level[0].strip())
    ]
