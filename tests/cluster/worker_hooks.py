"""A Dask preload script that records each attempt, and kills or pauses one while it writes.

The test controls it through files in CONTROL_DIRECTORY.
"""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partialmethod
from pathlib import Path

from distributed.worker import thread_state

from partrec.components.beam.partitions import Partition

_CONTROL = Path(os.environ["CONTROL_DIRECTORY"])
_attempt = threading.local()


def _record_event(event):
    results_file = Path(_attempt.partition.results_file)
    record = {
        "event": event,
        "job": str(results_file.parent),
        "task": results_file.name,
        "dask_key": thread_state.key,
        "host": os.environ["HOST_NAME"],
    }
    with (_CONTROL / "events").open("a") as file:
        file.write(json.dumps(record) + "\n")


def _run_with_events(partition, run_partition, *arguments):
    _attempt.partition, _attempt.file_count = partition, 0
    try:
        _record_event("started")
        run_partition(partition, *arguments)
        _record_event("finished")
    except Exception:
        _record_event("failed")
        raise
    finally:
        _attempt.partition = None


def _inject_fault(event, arguments):
    """Act when a task is about to publish a file, which then exists under a temporary name."""
    if event not in ("os.rename", "os.link") or not getattr(_attempt, "partition", None):
        return
    _attempt.file_count += 1
    if (_CONTROL / "pause").exists():
        _record_event("paused")
        while (_CONTROL / "pause").exists():
            time.sleep(0.01)
    # Wait for the second file, so that the attempt also leaves a complete one.
    is_due = _attempt.file_count == 2 or str(arguments[1]) == _attempt.partition.results_file
    if is_due and (_CONTROL / "kill").exists():
        with suppress(FileExistsError):  # once in each job
            (_CONTROL / Path(_attempt.partition.results_uri).name).touch(exist_ok=False)
            _record_event("killed")
            os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(worker):
    Partition.run = partialmethod(_run_with_events, Partition.run)
    sys.addaudithook(_inject_fault)
