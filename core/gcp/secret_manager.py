"""Stores the pseudonymization key in Secret Manager instead of a file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..settings import SECRET_SCHEME
from .clients import CloudError, call_with_retry, import_optional, translate_api_errors

ATTEMPT_TIMEOUT_SECONDS = 10.0
TOTAL_TIMEOUT_SECONDS = 30.0


def is_secret_uri(uri: str) -> bool:
    return uri.startswith(SECRET_SCHEME)


def read_secret(uri: str) -> bytes:
    """Return the version that `uri` names, or the latest. Raises FileNotFoundError if absent."""
    secret, version = _parse_uri(uri)
    with _open_client(f"read the secret {secret}") as client:
        return _access_version(client, secret, version)


def create_secret(uri: str, payload: bytes) -> None:
    """Add the secret's first version. Raises FileExistsError if it already has one."""
    secret, _ = _parse_uri(uri)
    project, _, secret_id = secret.partition("/secrets/")
    errors = import_optional("google.api_core.exceptions")
    with _open_client(f"write the secret {secret}") as client:
        with suppress(FileNotFoundError):
            _access_version(client, secret, "latest")
            raise FileExistsError(uri)
        version = {"parent": secret, "payload": {"data": payload}}
        try:  # first, so that an existing empty secret needs no permission to create secrets
            _call_method(client.add_secret_version, **version)
        except errors.NotFound:
            empty_secret: dict[str, Any] = {"replication": {"automatic": {}}}
            with suppress(errors.AlreadyExists):  # created by an attempt whose response was lost
                _call_method(
                    client.create_secret, parent=project, secret_id=secret_id, secret=empty_secret
                )
            _call_method(client.add_secret_version, **version)


def _parse_uri(uri: str) -> tuple[str, str]:
    secret, _, version = uri.removeprefix(SECRET_SCHEME).partition("/versions/")
    return secret, version or "latest"


def _access_version(client: Any, secret: str, version: str) -> bytes:
    name, errors = f"{secret}/versions/{version}", import_optional("google.api_core.exceptions")
    try:
        return _call_method(client.access_secret_version, name=name).payload.data
    except errors.NotFound:
        raise FileNotFoundError(name) from None
    except errors.PermissionDenied:
        raise CloudError(
            f"Access to the secret {secret} was denied; enable secretmanager.googleapis.com "
            "and grant roles/secretmanager.secretAccessor."
        ) from None


@contextmanager
def _open_client(action: str) -> Iterator[Any]:
    """Open a client for one use, because the server forks its workers after reading the key."""
    service = import_optional("google.cloud.secretmanager_v1")
    with translate_api_errors(action), service.SecretManagerServiceClient() as client:
        yield client


def _call_method(method: Callable[..., Any], **request: Any) -> Any:
    return call_with_retry(method, request, ATTEMPT_TIMEOUT_SECONDS, TOTAL_TIMEOUT_SECONDS)
