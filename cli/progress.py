"""The progress display of a local run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from ..components.steps import STEPS
from ..pipeline.runs.records import StepRecord
from .common import escape_control_characters

_NAME_WIDTH = max(map(len, STEPS))
# Without a terminal there is no line to rewrite, so a long step prints at this interval.
_PRINT_INTERVAL_SECONDS = 10.0


class ProgressDisplay(logging.Handler):
    """Prints one line per finished step, and a status line for the running step."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(highlight=False, soft_wrap=True)
        self._status = self._console.status("")
        self._step = ""
        self._last_print_time = time.monotonic()

    @contextmanager
    def activate(self) -> Iterator["ProgressDisplay"]:
        with redirect_logs(self), self._status:
            yield self

    def start_step(self, step: str) -> None:
        self._step, self._last_print_time = step, time.monotonic()
        self._status.update(Text(step))

    def finish_step(self, step: StepRecord) -> None:
        name = step.name.ljust(_NAME_WIDTH)
        if step.status == "skipped":
            self._print_line(f"- {name}  {'':8}  skipped: its inputs have not changed", "dim")
            return
        marker = "!" if step.report.problems else "+"
        self._print_line(f"{marker} {name}  {step.seconds:6.1f} s  {step.report.summary}")
        for note in (*step.report.notes, *step.report.problems[:5]):
            self._print_line(f"    {note}", "yellow")

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{self._step}: {record.getMessage()}" if self._step else record.getMessage()
        self._status.update(Text(escape_control_characters(line)))
        is_overdue = time.monotonic() - self._last_print_time > _PRINT_INTERVAL_SECONDS
        if record.levelno >= logging.WARNING or (is_overdue and not self._console.is_terminal):
            self._print_line(f"  {line}")

    def _print_line(self, line: str, style: str = "") -> None:
        self._console.print(Text(escape_control_characters(line), style))
        self._last_print_time = time.monotonic()


@contextmanager
def redirect_logs(handler: logging.Handler) -> Iterator[None]:
    """Send the `partrec` logger's records to `handler` only."""
    logger = logging.getLogger("partrec")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
