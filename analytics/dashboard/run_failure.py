"""The failed run that the page reports. A run that fails never reaches the Dashboard step."""

from contextlib import suppress
from datetime import datetime

import msgspec

from ...core import storage
from ...core.errors import PartrecError
from ...core.settings import Paths
from ..web.page import replace_json_element
from .paths import get_page_uri, get_trends_uri

FAILURE_ELEMENT_ID = "run-failure"


class RunFailure(msgspec.Struct):
    """It has no error message, which could quote a log."""

    run: str
    started: datetime
    status: str  # "failed" or "interrupted"
    step: str | None  # None if every step finished, and one reported a problem


def publish_run_failure(paths: Paths, failure: RunFailure) -> None:
    """Add `failure` to the existing page, if any. A storage error must not mask the run's own."""
    with suppress(OSError, PartrecError, UnicodeDecodeError):
        page = storage.read_bytes(get_page_uri(paths)).decode()
        page = replace_json_element(page, FAILURE_ELEMENT_ID, failure)
        storage.write_bytes(get_page_uri(paths), page.encode())
        # `delete_dashboard` removes the trends first, so this detects a concurrent erasure.
        if not storage.exists(get_trends_uri(paths)):
            storage.remove(get_page_uri(paths))
