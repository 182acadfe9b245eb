"""Errors that a user can act on. Each message states the cause and gives a hint."""

from collections.abc import Iterable
from difflib import SequenceMatcher

_MAX_COMPARED_LENGTH = 100  # comparing two names takes quadratic time


class PartrecError(Exception):
    """Shown as one sentence, without a traceback."""

    exit_code = 1


class SettingsError(PartrecError):
    """The settings or the command-line arguments are invalid."""

    exit_code = 2


class DataError(PartrecError):
    """Input data is missing, malformed or insufficient."""


class TooFewEventsError(DataError):
    """The logs do not suffice to train a model."""


class ModelRejectedError(PartrecError):
    """The gate rejected the candidate, and the live model keeps serving."""

    exit_code = 3


class BundleError(PartrecError):
    """A bundle is missing, corrupt or of an unsupported format version."""


def describe_failure(error: Exception) -> str:
    """Return a message that is safe to store. An unexpected error's text may quote raw data."""
    if isinstance(error, PartrecError):
        return str(error)
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error}; fix the cause and run again."
    return f"Unexpected {type(error).__name__}."


def suggest_name(word: str, choices: Iterable[str]) -> str:
    """Return the element of `choices` that is most similar to the mistyped `word`."""
    prefix = word[:_MAX_COMPARED_LENGTH].lower()
    return max(choices, key=lambda choice: SequenceMatcher(a=prefix, b=choice.lower()).ratio())
