"""Format versions of stored data, which stop a release from reading a later release's files."""

from typing import TypeVar

import msgspec

from .errors import PartrecError

T = TypeVar("T")


class UnsupportedFormatVersionError(PartrecError):
    """A later release wrote the data. It is valid, so it must not be overwritten or deleted."""


class CorruptDataError(PartrecError, msgspec.DecodeError):
    """Stored data cannot be decoded or fails verification."""


class _Header(msgspec.Struct):
    format: int


def require_supported_format(content: bytes, latest_format: int, subject: str) -> None:
    """Raise if the `format` member of the JSON object `content` exceeds `latest_format`.

    Other members are ignored. `subject` starts the error message.
    """
    if (actual_format := _decode_json(content, _Header, subject).format) > latest_format:
        raise UnsupportedFormatVersionError(
            f"{subject} has format {actual_format}, "
            f"and this release reads up to {latest_format}; upgrade partrec."
        )


def decode_versioned_json(
    content: bytes, data_type: type[T], latest_format: int, subject: str
) -> T:
    require_supported_format(content, latest_format, subject)
    return _decode_json(content, data_type, subject)


def _decode_json(content: bytes, data_type: type[T], subject: str) -> T:
    try:
        return msgspec.json.decode(content, type=data_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptDataError(
            f"{subject} is corrupt ({error}); restore it from a backup."
        ) from None
