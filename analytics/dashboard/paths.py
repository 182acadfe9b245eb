"""The URIs of the dashboard's files under paths.data."""

from ...core import storage, uris
from ...core.settings import Paths

PAGE_FILE = "index.html"


def get_page_uri(paths: Paths) -> str:
    """Return the URI of the most recently built page."""
    return uris.join(paths.data, "dashboard", PAGE_FILE)


def get_trends_uri(paths: Paths) -> str:
    return uris.join(paths.data, "dashboard", "trends.json")


def get_verdicts_uri(paths: Paths) -> str:
    return uris.join(paths.data, "dashboard", "verdicts")


def delete_dashboard(paths: Paths) -> None:
    """Delete the files that are derived from events. The next build recomputes them."""
    storage.remove(get_trends_uri(paths))
    storage.remove(get_page_uri(paths))
