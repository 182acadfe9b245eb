"""Normalization of the values in a request, and the error for an invalid one."""
from typing import Any

import msgspec

from ..core.errors import SettingsError

_MAX_EXACT_FLOAT = 2**53


class RequestError(SettingsError):
    """An invalid request. The message names the field."""

    @classmethod
    def from_validation_error(cls, error: msgspec.ValidationError) -> "RequestError":
        return cls(str(error).replace("`$.", "`") + ".")


def normalize_text(value: Any) -> Any:
    """Convert an integer-valued number to its decimal string; return other values unchanged."""
    if isinstance(value, str):
        return str(value)  # msgspec rejects subclasses, such as NumPy's
    value = normalize_integer(value)
    return str(value) if type(value) is int else value


def normalize_integer(value: Any) -> Any:
    # Vertex encodes every number as a double, so 5 arrives as 5.0.
    is_exact = type(value) is float and value.is_integer() and abs(value) < _MAX_EXACT_FLOAT
    return int(value) if is_exact else value
