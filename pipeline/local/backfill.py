"""An early start of the worker processes for a large first load."""

from contextlib import suppress

from ...components.beam.direct import start_worker_server
from ...components.beam.job import MIN_EVENTS_FOR_MULTIPROCESSING
from ...core import storage, uris
from ...ingest.logs.discovery import find_sources
from ...ingest.logs.file_groups import estimate_event_count
from ..config.settings import Settings


def start_backfill_workers(settings: Settings, main_module: str) -> None:
    """Let the workers import Beam on another core while this process imports KFP.

    Only before the first load is it known at no cost that every log is new. `main_module` is the
    module that each worker would otherwise import again.
    """
    paths = settings.paths
    if (
        uris.is_local(paths.logs)
        and uris.is_local(paths.data)
        and not storage.exists(paths.warehouse)
    ):
        with suppress(OSError):  # ExampleGen reports it
            if estimate_event_count(find_sources(paths.logs)) >= MIN_EVENTS_FOR_MULTIPROCESSING:
                start_worker_server(settings.beam, [main_module])
