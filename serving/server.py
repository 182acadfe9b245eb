"""Runs the HTTP application in one process or several."""

import multiprocessing
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from msgspec.structs import replace

from ..core.errors import PartrecError, SettingsError
from ..core.pseudonyms import Key
from ..recommender.bundle.manifest import BundleManifest
from ..recommender.bundle.resolution import list_models
from .connection import HttpConnection
from .settings import ServerSettings

if TYPE_CHECKING:
    from .app import Extension

_BACKLOG = 2048
_WORKER_EXIT_SECONDS = 2.0  # after server.shutdown_timeout_seconds, before a worker is killed


def apply_overrides(
    settings: ServerSettings, host: str | None, port: int | None, workers: int | None
) -> ServerSettings:
    """Precedence: the arguments that are not None, then the defaults on Vertex, then `settings`."""
    if "AIP_HTTP_PORT" in os.environ:
        host = host or "0.0.0.0"
    if "AIP_MACHINE_TYPE" in os.environ:
        # The machine is dedicated, and Vertex scales out only when CPU utilization is high.
        workers = workers or os.cpu_count()
    arguments = {"host": host, "port": port, "workers": workers}
    overrides = {name: value for name, value in arguments.items() if value is not None}
    return replace(settings, **overrides)


def run_server(
    source: str,
    key: Key | None,
    settings: ServerSettings,
    on_listening: Callable[[str], None],
    extension: "Extension | None" = None,
) -> None:
    """Serve the bundle or registry at `source` until stopped. Call `on_listening` with the URL."""
    _require_model(source, key)
    # One query is too small to parallelize, and idle threads busy-wait.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with _open_listeners(settings) as listeners, tempfile.TemporaryDirectory() as temp_directory:
        host = f"[{settings.host}]" if listeners[0].family == socket.AF_INET6 else settings.host
        on_listening(f"http://{host}:{listeners[0].getsockname()[1]}")
        run_worker = partial(_run_worker, source, key, settings, Path(temp_directory), extension)
        if settings.workers == 1:
            run_worker(listeners[0])
        else:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = temp_directory
            _supervise_workers(run_worker, listeners, settings)


def _require_model(source: str, key: Key | None) -> None:
    """Raise the live bundle's error if no bundle in `source` can be served."""
    errors = []
    for location in list_models(source):
        try:
            if location.bundle_uri:
                BundleManifest.read(location.bundle_uri).require_key(key)
            return
        except PartrecError as error:
            errors.append(error)
    raise errors[0]


@contextmanager
def _open_listeners(settings: ServerSettings) -> Iterator[list[socket.socket]]:
    """One for each worker, so that the kernel distributes the connections among them.

    From a shared listener, one worker can accept all of a proxy's persistent connections.
    """
    # With SO_REUSEPORT, binding would succeed although another server has the port.
    with _create_listener(settings, reuse_port=False) as exclusive_listener:
        settings = replace(settings, port=exclusive_listener.getsockname()[1])
    with ExitStack() as stack:
        yield [
            stack.enter_context(_create_listener(settings, reuse_port=settings.workers > 1))
            for _ in range(settings.workers)
        ]


def _create_listener(settings: ServerSettings, *, reuse_port: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server(
            (settings.host, settings.port), family=family, backlog=_BACKLOG, reuse_port=reuse_port
        )
    except OSError as error:
        cause = error.strerror.partition(" (while")[0]
        raise SettingsError(
            f"Cannot listen on {settings.host}:{settings.port} ({cause}); "
            "choose another --port or --host."
        ) from None


def _run_worker(
    source: str,
    key: Key | None,
    settings: ServerSettings,
    temp_directory: Path,
    extension: "Extension | None",
    listener: socket.socket,
) -> None:
    from .app import create_app  # its libraries read the environment when they are imported

    config = uvicorn.Config(
        create_app(source, key, settings, temp_directory, extension),
        access_log=False,  # a URL may contain personal data
        log_config=None,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        http=partial(HttpConnection, settings),  # type: ignore[arg-type]
        ws="none",
        timeout_graceful_shutdown=settings.shutdown_timeout_seconds,
        backlog=_BACKLOG,
    )
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_terminate_with_parent, args=[parent], daemon=True).start()
    uvicorn.Server(config).run([listener])


def _terminate_with_parent(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _supervise_workers(
    run_worker: Callable[[socket.socket], None],
    listeners: list[socket.socket],
    settings: ServerSettings,
) -> None:
    """Exit when any worker exits, so that the process manager restarts the entire server."""

    def run_with_listener(own_listener: socket.socket) -> None:
        for listener in {*listeners} - {own_listener}:
            listener.close()
        run_worker(own_listener)

    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=run_with_listener, args=[each]) for each in listeners]
    for worker in workers:
        worker.start()
    for listener in listeners:
        listener.close()  # otherwise it would queue connections while the workers shut down
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        wait([worker.sentinel for worker in workers])
    except KeyboardInterrupt:
        return
    finally:
        for worker in workers:
            worker.terminate()
        deadline = time.monotonic() + settings.shutdown_timeout_seconds + _WORKER_EXIT_SECONDS
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
            worker.kill()
            worker.join()
    if any(worker.exitcode for worker in workers):
        raise PartrecError("A worker process died, possibly out of memory; restart the server.")
