"""A Dask scheduler and its workers, each on its own host."""

import itertools
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.hosts import ADDRESSES, start_process
from tests.polling import wait_until

_DASK = str(Path(sys.executable).with_name("dask"))
_HOOKS = str(Path(__file__).with_name("worker_hooks.py"))
_ports = itertools.count(8786)


class Cluster(ExitStack):
    """`directory` receives the processes' logs, and controls worker_hooks.py."""

    def __init__(self, directory, protocol="tcp"):
        super().__init__()
        self.directory, self.workers = directory, []
        self._protocol, self._port = protocol, next(_ports)
        self.address = f"{protocol}://{ADDRESSES['scheduler']}:{self._port}"

    def start_scheduler(self, *options):
        arguments = ["scheduler", f"--port={self._port}", *options]
        self.scheduler = self._start_dask("scheduler", arguments)
        self._wait_for_log("Scheduler at:", 1)

    def start_workers(self, count, *options, preload=_HOOKS, **environment):
        arguments = ["worker", self.address, "--nthreads=1", f"--preload={preload}", *options]
        for number in range(1, count + 1):
            self.workers.append(self._start_dask(f"worker-{number}", arguments, **environment))
        self._wait_for_log("Starting worker compute stream", len(self.workers))

    def wait_for_restarts(self):
        self._wait_for_log("Starting worker compute stream", 2 + len(self.read_events("killed")))

    def read_logs(self):
        return "".join(file.read_text() for file in self.directory.glob("*.log"))

    def read_events(self, event):
        file = self.directory / "events"
        records = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        return [record for record in records if record["event"] == event]

    def _start_dask(self, host, arguments, **environment):
        # Without explicit addresses, Dask looks for the interface that reaches the internet.
        options = [f"--host={ADDRESSES[host]}", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command = [_DASK, *arguments, f"--protocol={self._protocol}", *options]
        environment |= {"HOST_NAME": host, "CONTROL_DIRECTORY": str(self.directory)}
        log_file = self.directory / f"{host}.log"
        return self.enter_context(start_process(host, command, log_file, environment))

    def _wait_for_log(self, text, count):
        wait_until(lambda: self.read_logs().count(text) >= count)
