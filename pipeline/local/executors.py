"""Local executors of a task's command line: in this process, or in a subprocess."""

import ctypes
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

from ...core.errors import ModelRejectedError, PartrecError
from ..invocation import invoke_step

log = logging.getLogger(__name__)

Executor = Callable[[list[str]], None]


def execute_in_process(command: list[str]) -> None:
    _, _, step, *arguments = command
    invoke_step(step, arguments)
    # Memory that one step has freed would otherwise count towards the next step's peak RSS.
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)  # glibc's; each thread's arena retains its own


def execute_in_subprocess(command: list[str]) -> None:
    """Run in an empty directory, like a container. Progress is on stdout, an error on stderr."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as stderr_file:
        with subprocess.Popen(
            command,
            cwd=directory,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            text=True,
        ) as process:
            for line in process.stdout or ():
                log.info(line.rstrip())
        stderr_file.seek(0)
        lines = stderr_file.read().splitlines()
    if process.returncode < 0:
        raise PartrecError(
            f"Step {command[2]} was killed by signal {-process.returncode}, perhaps for lack of "
            "memory; run again."
        )
    if process.returncode:
        is_rejected = process.returncode == ModelRejectedError.exit_code
        raise (ModelRejectedError if is_rejected else PartrecError)("".join(lines[-1:]))
