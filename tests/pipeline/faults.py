"""Fault injection: runs `partrec` in forked processes that fail at the nth file system change.

Reads one JSON request per line, [directory, arguments, fault, change number], and responds with
[exit status, number of changes attempted]. Forking avoids repeating the imports.
"""

import errno
import itertools
import json
import mmap
import os
import signal
import sys

import apache_beam.runners.portability.fn_api_runner  # noqa: F401

from partrec.cli.main import main
from partrec.components.steps import STEPS
from partrec.pipeline.local import runner  # noqa: F401

_CHANGE_EVENTS = ("os.rename", "os.link", "os.remove", "os.mkdir", "shutil.rmtree")


def _run_command(directory, arguments, fault, change_number, shared_count):
    counter = itertools.count(1)

    def inject_fault(event, details):
        is_write = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _CHANGE_EVENTS) and str(details[0]).startswith(directory):
            count = next(counter)
            shared_count[:4] = count.to_bytes(4)
            if fault == "kill" and count >= change_number:
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "full disk" and count >= change_number and is_write:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.chdir(directory)
    log_descriptor = os.open(f"{directory}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(log_descriptor, stream)
    sys.addaudithook(inject_fault)
    try:
        main(arguments)
    except SystemExit as exit_error:
        os._exit(exit_error.code)  # the libraries' exit handlers belong to the parent


for step in STEPS.values():
    step.import_function()
for request in sys.stdin:
    change_count = mmap.mmap(-1, 4)
    if not (child := os.fork()):
        _run_command(*json.loads(request), change_count)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(json.dumps([status, int.from_bytes(change_count[:4])]), flush=True)
