"""Runs a command, and writes its seconds and peak kilobytes: meter.py RESULT COMMAND...

On Linux a process inherits its parent's peak RSS, so the parent must be a minimal process.
"""

import os
import sys
import time

if __name__ == "__main__":
    result, *command = sys.argv[1:]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    with open(result, "w") as file:
        print(time.perf_counter() - started, usage.ru_maxrss, file=file)
    sys.exit(os.waitstatus_to_exitcode(status))
