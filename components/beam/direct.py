"""Beam's direct runner, in this process or in a pool of processes."""

import gc
import logging
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import cloudpickle

from ...core.errors import PartrecError
from .partitions import Partition
from .settings import BeamSettings

_PRELOADED_MODULES = (
    "apache_beam.runners.portability.fn_api_runner",
    "partrec.components.example_gen",
    "partrec.components.deidentify",
    "partrec.components.statistics_gen",
    "partrec.components.event_loading",
)


def uses_process_pool(settings: BeamSettings) -> bool:
    """With `options`, they alone determine the direct runner's parallelism."""
    return settings.uses_direct_runner and not settings.options


def start_worker_server(settings: BeamSettings, extra_modules: Sequence[str] = ()) -> None:
    """Start the pool's fork server, which imports the workers' modules in the background.

    Only the first call has an effect. No module may start a thread when it is imported.
    """
    if not uses_process_pool(settings) or settings.workers == 1:
        return
    # Use one allocator, which reuses a batch's pages for the next batch without page faults.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("MALLOC_TOP_PAD_", str(128 << 20))
    multiprocessing.set_forkserver_preload([*_PRELOADED_MODULES, *extra_modules])
    multiprocessing.forkserver.ensure_running()


def run_partitions(partitions: list[Partition], settings: BeamSettings) -> None:
    # Beam would serialize the functions several times, with the much slower dill.
    payloads = [cloudpickle.dumps(partition) for partition in partitions]
    if len(payloads) == 1 or not uses_process_pool(settings):
        _run_pipeline(payloads, settings.options)
        return
    # Beam's multi-process mode takes seconds to start each job, and listens on every network
    # interface without authentication.
    start_worker_server(settings)
    context = multiprocessing.get_context("forkserver")
    try:
        with ProcessPoolExecutor(len(payloads), context, _initialize_worker) as pool:
            for future in [pool.submit(_run_pipeline, [payload], ()) for payload in payloads]:
                future.result()
    except BrokenExecutor:
        raise PartrecError(
            "A worker was killed, perhaps for lack of memory; lower beam.workers and run again."
        ) from None


def _run_pipeline(payloads: list[bytes], options: Sequence[str]) -> None:
    """The graph must not group or combine, because each process of the pool has its own."""
    import apache_beam as beam  # slow to import, and a run without new logs does not need it
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)  # it logs what it then raises
    pipeline = beam.Pipeline(FnApiRunner(), argv=["--no_pipeline_type_check", *options])
    if len(payloads) == 1:  # Create expands to several transforms, which would triple the overhead
        _ = pipeline | beam.Impulse() | beam.Map(_run_on_impulse, *payloads)
    else:
        _ = pipeline | beam.Create(payloads) | beam.Map(_run_payload)
    try:
        pipeline.run().wait_until_finish()
    except Exception as error:
        if isinstance(error.__context__, OSError | PartrecError):
            raise error.__context__ from None  # unwrap the original error
        raise


def _run_on_impulse(_: bytes, payload: bytes) -> None:
    _run_payload(payload)


def _run_payload(payload: bytes) -> None:
    pickle.loads(payload).run()


def _initialize_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    # Reading allocates millions of short-lived tuples. Each collection that they trigger would
    # traverse every object of the imported modules, causing copy-on-write of its page.
    gc.freeze()
    gc.set_threshold(50_000)
