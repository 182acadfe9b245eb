"""Each step's time and peak memory, in a first run and in the next day's."""

import json
import sys
import threading
import time
from pathlib import Path

from benchmarks.harness import (
    get_memory_gb,
    get_tree_resident_gb,
    measure_command,
    measure_partrec,
    print_table,
)

_SETTINGS = '[catalogue]\nextra_columns = ["radiationTolerance"]\n'
_STEPS_FILE, _SITE_FILE = "steps.json", "site.json"
_TARGET_SIZE = "with 15 million parts and 10 million events"


def report_pipeline(workspace: Path, parts: int, events: int, days: int) -> None:
    from partrec.samples.generate import generate

    site = {"parts": parts, "events": events, "days": days, "gzip": True}
    started = time.perf_counter()
    generate(workspace, **site, catalogue="parquet")
    print(f"\n{parts:,} parts and {events:,} events over {days} days, ", end="")
    print(f"generated in {time.perf_counter() - started:.0f} s.", flush=True)
    (workspace / "partrec.toml").write_text(_SETTINGS)
    measure_partrec("init", cwd=workspace)
    (workspace / _SITE_FILE).write_text(json.dumps([site, days]))
    _measure_run(workspace, f"The first run (target {_TARGET_SIZE}: 720 s and 12 GB)")
    report_next_day(workspace)


def report_next_day(workspace: Path) -> None:
    """Add a day to a workspace of `report_pipeline`."""
    from partrec.samples.generate import generate

    site, day = json.loads((workspace / _SITE_FILE).read_text())
    generate(workspace, **site, only_days=[day], catalogue=None)
    (workspace / _SITE_FILE).write_text(json.dumps([site, day + 1]))
    _measure_run(workspace, f"The next day's run (target {_TARGET_SIZE}: 45 s)")


def _measure_run(workspace: Path, title: str) -> None:
    total = measure_command(
        sys.executable, "-m", __name__, workspace, cwd=Path(__file__).parents[1]
    )
    rows = [
        (name, f"{seconds:.1f}", f"{peak:.2f}", summary)
        for name, seconds, peak, summary in json.loads((workspace / _STEPS_FILE).read_text())
    ]
    peak = max((row[2] for row in rows), key=float)
    print(f"\n{title}:\n")
    print_table(
        ["Step", "Seconds", "Peak GB", "Outcome"],
        [*rows, ("All, with start-up", f"{total.seconds:.1f}", peak, "")],
    )


class _PeakMemoryMonitor:
    """The peak resident memory of this process and its workers since `reset`.

    The kernel tracks this process's peak. Workers are added by sampling.
    """

    def __init__(self) -> None:
        self._sampled_gb = 0.0
        threading.Thread(target=self._sample_memory, daemon=True).start()

    def reset(self) -> None:
        self._sampled_gb = 0.0
        Path("/proc/self/clear_refs").write_text("5")

    def get_peak_gb(self) -> float:
        return max(self._sampled_gb, get_memory_gb("VmHWM"))

    def _sample_memory(self) -> None:
        while True:
            time.sleep(0.25)
            self._sampled_gb = max(self._sampled_gb, get_tree_resident_gb())


def _run_with_monitor(workspace: Path) -> None:
    """Like `partrec run`. A step's peak includes memory that previous steps have not freed."""
    from partrec.pipeline.config.settings import load_settings
    from partrec.pipeline.local.runner import run_pipeline

    steps, peak = [], _PeakMemoryMonitor()
    run_pipeline(
        load_settings(workspace / "partrec.toml"),
        on_start=lambda _: peak.reset(),
        on_finish=lambda s: steps.append((s.name, s.seconds, peak.get_peak_gb(), s.report.summary)),
    )
    (workspace / _STEPS_FILE).write_text(json.dumps(steps))


if __name__ == "__main__":
    _run_with_monitor(Path(sys.argv[1]))
