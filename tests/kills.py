"""Simulates a killed process, in this process."""

from contextlib import contextmanager, suppress
from itertools import count

import pytest

from partrec.core import storage


class Killed(BaseException):
    pass


@contextmanager
def kill_after_operations(limit):
    """Allow `limit` writes and removals. Every later one fails, and ends the block."""
    counter = count()

    def wrap_operation(operation):
        def run_or_kill(*arguments, **options):
            if next(counter) >= limit:
                raise Killed
            return operation(*arguments, **options)

        return run_or_kill

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("open_writer", "remove"):
            patch.setattr(storage, name, wrap_operation(getattr(storage, name)))
        yield
