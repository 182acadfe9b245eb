"""Runs `partrec serve` in a subprocess that cannot import the training libraries."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx

from tests.polling import wait_until
from tests.recommender.synthetic_catalogue import USERS

_PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "apache_beam", "kfp", "duckdb", "scipy"]))
from partrec.cli.main import main
main()
"""


@contextmanager
def start_server_process(*arguments, **environment):
    """Yield an HTTP client for the server. Check that it exits cleanly and logs no user id."""
    command = [sys.executable, "-c", _PROGRAM, "serve", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        try:
            url = next(word for line in process.stdout for word in line.split() if "://" in word)
            with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
                wait_until(lambda: client.get("/health").status_code == 200)
                yield client
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
        assert USERS[0] not in process.stdout.read()
