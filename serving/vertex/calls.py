"""Retries and long-running operations for Vertex API calls."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ...core.gcp.clients import (
    CloudError,
    create_retry_policy,
    import_optional,
    translate_api_errors,
)
from ...core.gcp.vertex import list_all_pages

T = TypeVar("T")

CALL_TIMEOUT_SECONDS = 60
_RETRY_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 10
# The SDK's default timeout is 15 minutes, and a deployment can take longer.
_OPERATION_TIMEOUT_SECONDS = 2 * 3600


def import_api_errors() -> Any:
    """Import lazily: the module loads gRPC, which would slow commands that use no endpoint."""
    return import_optional("google.api_core.exceptions")


def retry_on_conflict(
    attempt: Callable[[], T], timeout_seconds: float = _RETRY_TIMEOUT_SECONDS
) -> T:
    """Retry transient errors, and conflicts with a previous attempt or a concurrent writer."""
    transient_policy = create_retry_policy(timeout_seconds)
    conflict_policy = transient_policy.with_predicate(
        lambda error: isinstance(error, import_api_errors().Conflict)
    )
    return conflict_policy(transient_policy(attempt))()


def call_api(method: Callable[..., T], **request: Any) -> T:
    """Send `request` with retries. It must be idempotent."""
    return retry_on_conflict(lambda: method(request, timeout=CALL_TIMEOUT_SECONDS))


def list_resources(method: Callable[..., Any], field: str, **request: Any) -> list[Any]:
    return list_all_pages(lambda page: call_api(method, **page), field, **request)


class Resource:
    """A Vertex model or endpoint, which is modified through long-running operations."""

    def __init__(self, client: Any, name: str) -> None:
        self.client, self.name = client, name

    def run_operation(
        self,
        action: str,
        method: Callable[..., Any],
        build_request: Callable[[], dict[str, Any] | None],
    ) -> None:
        """Send the request that `build_request` returns, if any, and wait for its operation.

        Vertex has no idempotency keys, and a request whose response was lost may be in progress.
        So each attempt waits for pending operations, and then calls `build_request` again.
        """

        def start_operation() -> Any:
            self.wait_for_pending_operations()
            request = build_request()
            return request and method(request, timeout=CALL_TIMEOUT_SECONDS).operation

        with translate_api_errors(action):
            operation = retry_on_conflict(start_operation)
            if operation and (status := self._wait_for_operation(operation).error).code:
                raise import_api_errors().from_grpc_status(status.code, status.message)

    def wait_for_pending_operations(self) -> None:
        """Wait for operations started by other processes, including killed ones."""
        operations, api_errors = [], import_api_errors()
        # The resource may not exist yet, and the service may not implement ListOperations.
        with translate_api_errors(f"poll {self.name}"), suppress(
            api_errors.ClientError, api_errors.MethodNotImplemented
        ):
            operations = list_resources(self.client.list_operations, "operations", name=self.name)
        for operation in operations:
            self._wait_for_operation(operation)

    def _wait_for_operation(self, operation: Any) -> Any:
        deadline = time.monotonic() + _OPERATION_TIMEOUT_SECONDS
        while not operation.done:
            if time.monotonic() > deadline:
                raise CloudError(
                    f"Vertex has not finished {operation.name} in "
                    f"{_OPERATION_TIMEOUT_SECONDS // 3600} hours; cancel it, or try again later."
                )
            time.sleep(_POLL_SECONDS)
            with translate_api_errors(f"poll {operation.name}"):
                operation = call_api(self.client.get_operation, name=operation.name)
        return operation
