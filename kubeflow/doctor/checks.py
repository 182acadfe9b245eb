"""Runs checks in order, with a timeout, and skips those whose dependencies failed."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.pool import ThreadPool
from typing import Literal, NamedTuple

import msgspec

from ...core.errors import PartrecError, describe_failure
from ...core.gcp.clients import DOCTOR_HINT

# The clients retry for minutes during an outage, which is too long for an interactive command.
CHECK_TIMEOUT_SECONDS = 45.0

Status = Literal["ok", "warning", "failed", "skipped"]


class CheckWarning(PartrecError):
    """A risky or unverifiable condition that does not prevent a run."""


class PermissionDeniedError(PartrecError):
    """The caller lacks a permission."""


class Check(NamedTuple):
    """`run` returns a description of the result, or raises an error that includes a hint."""

    name: str
    run: Callable[[], str]
    dependencies: tuple[str, ...] = ()  # names of previous checks; unplanned ones are ignored
    # True if runs use a service account, and so can succeed although the caller is denied.
    warn_if_denied: bool = False
    required_role: str = "access"  # the hint for a permission error that has none


class DoctorResult(msgspec.Struct, frozen=True):
    """One element of the output of `partrec doctor --json`."""

    check: str
    status: Status
    detail: str


def run_checks(checks: Iterable[Check]) -> Iterator[DoctorResult]:
    """Yield a result for each check. Dependents of a failed check are skipped."""
    root_causes: dict[str, str] = {}
    for check in checks:
        if cause := next(
            (root_causes[name] for name in check.dependencies if name in root_causes), None
        ):
            root_causes[check.name] = cause
            yield DoctorResult(check.name, "skipped", f"until {cause} passes")
            continue
        result = DoctorResult(check.name, *_run_check(check))
        if result.status == "failed":
            root_causes[check.name] = check.name
        yield result


def _run_check(check: Check) -> tuple[Status, str]:
    try:
        with ThreadPool(1) as pool:  # its daemon thread, unlike an executor's, cannot block exit
            return "ok", pool.apply_async(check.run).get(CHECK_TIMEOUT_SECONDS)
    except multiprocessing.TimeoutError:
        return "failed", f"Timed out after {CHECK_TIMEOUT_SECONDS:.0f} s; check the network."
    except CheckWarning as warning:
        return "warning", str(warning)
    except Exception as error:
        is_denied = _is_permission_error(error)
        hint = f"enable its API and grant {check.required_role}" if is_denied else "try again"
        detail = describe_failure(error).replace(DOCTOR_HINT, hint)
        if is_denied and check.warn_if_denied:
            return "warning", f"{detail} Submitted runs use a service account."
        return "failed", detail


def _is_permission_error(error: BaseException | None) -> bool:
    """Return whether `error`, or any error in its `__context__` chain, is a permission error."""
    if error is None:
        return False
    is_denied = (
        isinstance(error, PermissionDeniedError | PermissionError)
        or getattr(error, "code", None) == 403
    )
    return is_denied or _is_permission_error(error.__context__)
