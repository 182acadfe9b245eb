"""The [alternatives] section of partrec.toml."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from ...core.errors import SettingsError
from ...core.settings import Section

if TYPE_CHECKING:
    from ..column_index import ColumnIndex


class AlternativesSettings(Section, frozen=True):
    """How the results of similar_to are graded and ordered."""

    rules: Annotated[
        str, Meta(description="Your TOML file that extends or overrides the built-in rules.")
    ] = ""
    in_stock_first: Annotated[
        bool, Meta(description="Within a grade, put parts in stock before the others.")
    ] = False
    stock_column: Annotated[
        str, Meta(description="One of catalogue.extra_columns: a quantity, or true and false.")
    ] = "stock"

    def get_stock_column(self, columns: Mapping[str, "ColumnIndex"]) -> "ColumnIndex | None":
        """None unless `in_stock_first` is set."""
        if not self.in_stock_first:
            return None
        column = columns.get(self.stock_column)
        if column is None or column.column_type == "text":
            raise SettingsError(
                f"alternatives.in_stock_first needs a column `{self.stock_column}` of numbers, or "
                "of true and false; list it in catalogue.extra_columns, or set "
                "alternatives.stock_column."
            )
        return column
