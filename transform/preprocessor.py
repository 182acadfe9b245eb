"""Calls the user's preprocessing_fn, and validates its results."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from ..core.digest import compute_digest
from ..core.events import ADDED_FIELDS, get_stored_type
from ..core.plugins import PluginError, Plugins

ITEM_ID_COLUMNS = ("originalComponent_componentId", "relatedComponent_componentId")
_VISITOR_ID_COLUMNS = ("user_userId", "sessionId", "jsessionId")
REQUIRED_COLUMNS = ("eventId", "timestamp", *_VISITOR_ID_COLUMNS, *ITEM_ID_COLUMNS)
_LOCK = threading.Lock()  # the user's code need not be thread-safe


@dataclass(frozen=True, eq=False)
class Preprocessor:
    plugins: Plugins
    extra_columns: Sequence[str]  # of the warehouse

    @property
    def digest(self) -> str:
        return self.plugins.digest and compute_digest(self.plugins.digest, self.extra_columns)

    def load_function(self) -> Callable[[pa.Table], object] | None:
        with _LOCK:
            return _load_function(self)

    def complete_schema(self, schema: pa.Schema) -> pa.Schema:
        """Add the columns that only other days have, so that every call gets the same ones."""
        names = [name for name in (*ADDED_FIELDS, *self.extra_columns) if name not in schema.names]
        return pa.schema([*schema, *((name, get_stored_type(name)) for name in names)])

    def apply(self, events: pa.Table) -> pa.Table:
        function = self.load_function()
        assert function is not None
        with _LOCK, self.plugins.translate_errors():
            result = function(events)
        if not isinstance(result, pa.Table):
            raise PluginError(
                f"preprocessing_fn returned a {type(result).__name__}; return a pyarrow.Table."
            )
        for name in REQUIRED_COLUMNS:
            data_type = events[name].type
            if name not in result.column_names or result[name].type != data_type:
                raise PluginError(
                    f"preprocessing_fn must return the column {name}, as {data_type}."
                )
        if result["timestamp"].null_count or result["eventId"].null_count:
            raise PluginError(
                "preprocessing_fn returned a null timestamp or eventId; preserve both."
            )
        return result


@lru_cache(maxsize=1)
def _load_function(preprocessor: Preprocessor) -> Callable[[pa.Table], object] | None:
    """Loading executes the module. A function is not cached in the instance, which is pickled."""
    return preprocessor.plugins.load_hook("preprocessing_fn")
