"""Loads the user's hooks from the Python file that `paths.module` names."""

import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import storage, uris
from .digest import compute_digest
from .errors import PartrecError, SettingsError

_HOOKS = ("preprocessing_fn", "model_fn")
_MODULE_NAME = "partrec_user_module"


class PluginError(PartrecError):
    """A hook raised an exception or returned an invalid value."""


@dataclass(frozen=True)
class Plugins:
    uri: str = ""
    source: bytes = b""

    @classmethod
    def read(cls, uri: str) -> "Plugins":
        redacted_uri = uris.strip_credentials(uri)
        try:
            return cls(redacted_uri, storage.read_bytes(uri)) if uri else cls()
        except (FileNotFoundError, IsADirectoryError):
            raise SettingsError(
                f"There is no file at {redacted_uri}; correct paths.module."
            ) from None

    @property
    def digest(self) -> str:
        return compute_digest(self.source.hex()) if self.uri else ""

    def load_hook(self, hook: str) -> Callable[..., Any] | None:
        """Execute the module, and return its function named `hook`, or None."""
        if not self.uri:
            return None
        # Dataclasses and TensorFlow look a class's module up by name.
        module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
        with self.translate_errors():
            exec(compile(self.source, self.uri, "exec"), vars(module))
        if not any(hasattr(module, name) for name in _HOOKS):
            raise PluginError(f"{self.uri} defines neither {' nor '.join(_HOOKS)}; add one.")
        return getattr(module, hook, None)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert an exception raised through the module to a PluginError with the line number.

        Its message is safe to show, because the module receives only de-identified data.
        """
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line_numbers = [frame.lineno for frame in frames if frame.filename == self.uri]
            if isinstance(error, SyntaxError) and error.filename == self.uri:
                line_numbers.append(error.lineno)
            if not line_numbers:
                raise
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise PluginError(f"{self.uri}, line {line_numbers[-1]}, failed with {cause}") from None
