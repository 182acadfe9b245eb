"""An input table with a validity mask and the reason for each rejected row."""

from collections.abc import Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError, SettingsError
from ...core.tabular import value_parsing
from ...core.tabular.sql import open_duckdb
from ...core.tabular.table import TypedTable
from . import column_parsing

_ROW_INDEX_COLUMN = "partrec_row"
REJECTED_ROWS_SCHEMA = pa.schema(
    {"table": pa.string(), "row": pa.int64(), "reason": pa.string(), "value": pa.string()}
)


class InputRows:
    """Each rejected row is recorded once, with the first reason that applies."""

    def __init__(self, role: str, table: TypedTable) -> None:
        if not table.row_count:
            raise DataError(f"The {role} table has no rows; check its source or query.")
        self.role = role
        self.table = table
        self.valid_mask = np.ones(table.row_count, bool)
        self._rejections = [REJECTED_ROWS_SCHEMA.empty_table()]

    def read_column(self, name: str) -> pa.Array:
        name = self.table.resolve_column(name)
        if not column_parsing.is_scalar_type(self.table.schema.field(name).type):
            raise DataError(f"Column {name!r} holds lists or bytes; select a scalar column.")
        column = self.table.read_columns([name])[0].combine_chunks()
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def join_as_text(self, names: Sequence[str], rows: np.ndarray) -> pa.Array:
        """Join the non-empty values of the columns `names` with commas, for each of `rows`."""
        joined = pa.nulls(len(rows), pa.string())
        for name in names:
            text = value_parsing.to_normalized_text(self.read_column(name).take(rows))
            joined = pc.coalesce(pc.binary_join_element_wise(joined, text, ", "), joined, text)
        return joined

    def reject_rows(self, error_mask: np.ndarray, reason: str, columns: Sequence[str] = ()) -> None:
        if len(rows := np.flatnonzero(error_mask & self.valid_mask)):
            self.valid_mask[rows] = False
            roles, reasons = pa.repeat(self.role, len(rows)), pa.repeat(reason, len(rows))
            self._rejections.append(
                pa.table(
                    [roles, rows + 1, reasons, self.join_as_text(columns, rows)],
                    REJECTED_ROWS_SCHEMA,
                )
            )

    def apply_filters(self, condition: str, required: Sequence[str]) -> None:
        for name in required:
            self.reject_rows(
                ~column_parsing.mask_non_empty(self.read_column(name)), f"{name} is empty"
            )
        if condition:
            self.reject_rows(~self._evaluate_condition(condition), "left out by the where setting")

    def get_rejected_rows(self) -> pa.Table:
        return pa.concat_tables(self._rejections).sort_by("row")

    def _evaluate_condition(self, condition: str) -> np.ndarray:
        names = self.table.schema.names
        # Read only the columns in `condition`: others may be large, or have ambiguous dates.
        referenced_names = [name for name in names if name.lower() in condition.lower()]
        columns = self.table.read_columns(referenced_names or names[:1])
        indexed_table = columns.append_column(
            _ROW_INDEX_COLUMN, pa.array(np.arange(self.table.row_count))
        )
        with open_duckdb() as connection:
            connection.register(self.role, indexed_table)
            try:
                query = f"SELECT {_ROW_INDEX_COLUMN} FROM {self.role} WHERE {condition}"
                matching_rows = connection.execute(query).fetchnumpy()[_ROW_INDEX_COLUMN]
            except duckdb.Error as error:
                cause = str(error).splitlines()[0].rstrip(".!")
                raise SettingsError(f"{self.role}.where failed: {cause}; correct it.") from None
        return np.bincount(matching_rows, minlength=self.table.row_count) > 0
