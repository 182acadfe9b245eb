"""The mapping from the keys of a site's logs to columns."""

import copy
import re
from functools import lru_cache

import pyarrow as pa

from ...core.errors import SettingsError, suggest_name
from ...core.events import ADDED_FIELDS, DERIVED_FIELDS, EVENT_FIELDS, PERSONAL_FIELDS
from ..privacy.settings import PrivacySettings
from .settings import LogSettings

UNKNOWN_FIELD_HINT = "logs.fields, privacy.keep or privacy.pseudonymize"
_ADDED_FIELDS_BY_LOWERCASE = {name.lower(): name for name in ADDED_FIELDS}


def get_column_name(name: str) -> str:
    """Return the one of ADDED_FIELDS that SQL cannot tell from `name`, or else `name`."""
    return _ADDED_FIELDS_BY_LOWERCASE.get(name.lower(), name)


@lru_cache(maxsize=4096)
def normalize_key(key: str) -> str:
    """Remove case and separators, so that geoIp.city, GEO_IP_CITY and geoip_city are equal."""
    return re.sub(r"[\W_]", "", key).lower()


class FieldMapping:
    """The stored columns, EVENT_FIELDS and those that [privacy] adds, and their log keys.

    ADDED_FIELDS have separate keys, which `select_added_fields` exposes.
    """

    def __init__(self, logs: LogSettings, privacy: PrivacySettings) -> None:
        self.types: dict[str, pa.DataType] = dict(EVENT_FIELDS)
        self._columns_by_key = {
            normalize_key(name): name for name in EVENT_FIELDS if name not in ADDED_FIELDS
        }
        self._added_columns_by_key = {normalize_key(name): name for name in ADDED_FIELDS}
        self._added_columns_by_key["components"] = "componentIds"
        self.json_columns: set[str] = set()  # these store an object or an array as JSON text
        for key in privacy.keep:
            self._add_column(key)
        pseudonymized = [self._add_column(key) for key in privacy.pseudonymize]
        self.extra_columns = [name for name in self.types if name not in EVENT_FIELDS]
        self.personal_columns = list(dict.fromkeys([*PERSONAL_FIELDS, *pseudonymized]))
        for name in pseudonymized:
            if self.types[name] != pa.string():
                raise SettingsError(
                    f"privacy.pseudonymize takes text fields, but {name} has type "
                    f"{self.types[name]}; remove it from the list."
                )
        self._mapped_keys: dict[str, set[str]] = {field_name: set() for field_name in logs.fields}
        self._mapped_parents: set[str] = set()
        # Objects are mapped before their fields, so that the entry for a field takes precedence.
        for field_name, log_keys in sorted(logs.fields.items(), key=lambda pair: len(pair[0])):
            for key in [log_keys] if isinstance(log_keys, str) else log_keys:
                self._add_mapping(field_name, key)

    def select_added_fields(self) -> "FieldMapping":
        """Return the mapping that fills only ADDED_FIELDS."""
        mapping = copy.copy(self)
        mapping._columns_by_key, mapping.json_columns = self._added_columns_by_key, {"componentIds"}
        return mapping

    def get_column(self, key: str) -> str | None:
        """Return the column that the normalized `key` fills."""
        return self._columns_by_key.get(key)

    def is_column_prefix(self, key: str) -> bool:
        """Whether the normalized `key` is a prefix of a key that fills a column."""
        return any(column_key.startswith(key) for column_key in self._columns_by_key)

    def get_header_names(self) -> set[str]:
        """Return the normalized keys that identify a CSV header, including those of JSON cells."""
        return self._columns_by_key.keys() | self._mapped_parents

    def find_unmatched_mappings(self, matched_keys: set[str]) -> list[str]:
        """Return the entries of logs.fields that have no normalized key in `matched_keys`."""
        return [
            field_name
            for field_name, keys in self._mapped_keys.items()
            if keys.isdisjoint(matched_keys)
        ]

    def _add_column(self, key: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", key).strip("_")
        if not name or normalize_key(name) in map(normalize_key, DERIVED_FIELDS):
            raise SettingsError(
                f"[privacy] cannot store a column named {key!r}; list another name, "
                f"and map it to {key!r} in logs.fields."
            )
        if normalize_key(key) not in self._columns_by_key:
            self.json_columns.add(get_column_name(name))
        name = self._columns_by_key.setdefault(normalize_key(key), get_column_name(name))
        self.types.setdefault(name, pa.string())
        return name

    def _add_mapping(self, field_name: str, log_key: str) -> None:
        prefix = get_column_name(field_name.replace(".", "_"))
        column_names = [name for name in self.types if f"{name}_".startswith(f"{prefix}_")]
        if not column_names:
            raise SettingsError(
                f"logs.fields names {field_name!r}, which is not a field; "
                f"did you mean {suggest_name(field_name, self.types)!r}?"
            )
        for name in column_names:
            key = normalize_key(log_key + name.removeprefix(prefix))
            if name in ADDED_FIELDS:
                self._added_columns_by_key[key] = name
            if name not in ADDED_FIELDS or name in self.json_columns:
                self._columns_by_key[key] = name
            self._mapped_keys[field_name].add(key)
        self._mapped_parents.add(normalize_key(log_key.partition(".")[0]))
        self._mapped_parents.discard("")
