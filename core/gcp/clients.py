"""Google Cloud settings, optional imports, retries and error translation."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from msgspec import Meta

from ..errors import PartrecError, SettingsError
from ..settings import Section

INSTALL_HINT = 'run `pip install "partrec[gcp]"`'

DOCTOR_HINT = "`partrec doctor` may find the cause"
INITIAL_BACKOFF_SECONDS = 1.0


class GcpSettings(Section, frozen=True):
    """The Google Cloud project and region. Required only if a cloud service is used."""

    project: Annotated[str, Meta(description="The project's id.")] = ""
    region: Annotated[str, Meta(description="Keep buckets and images here too.")] = "us-central1"

    @property
    def parent(self) -> str:
        """The prefix of a regional resource's name."""
        return f"projects/{self.require_project()}/locations/{self.region}"

    def require_project(self) -> str:
        if not self.project:
            raise SettingsError("Google Cloud needs a project; set gcp.project in partrec.toml.")
        return self.project


class CloudError(PartrecError):
    """A cloud service rejected a request or was unreachable."""


def import_optional(name: str) -> Any:
    """Import a module that the gcp extra installs."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise SettingsError(f"This needs partrec's gcp extra; {INSTALL_HINT}.") from None


def create_retry_policy(total_seconds: float) -> Any:
    """Return exponential backoff for an idempotent call, with a deadline of `total_seconds`.

    Each client's default policy omits some of quota errors, outages and timeouts. A gRPC client
    shares one `timeout` among all attempts, so use `call_with_retry` for gRPC.
    """
    api = import_optional("google.api_core.exceptions")
    retry = import_optional("google.api_core.retry")
    is_transient = retry.if_exception_type(
        api.TooManyRequests, api.InternalServerError, api.ServiceUnavailable, api.GatewayTimeout
    )
    return retry.Retry(is_transient, initial=INITIAL_BACKOFF_SECONDS, deadline=total_seconds)


def call_with_retry(
    method: Callable[..., Any], request: Any, attempt_seconds: float, total_seconds: float
) -> Any:
    """Call the gRPC `method` with retries, and a timeout of `attempt_seconds` per attempt."""
    return create_retry_policy(total_seconds)(method)(request, retry=None, timeout=attempt_seconds)


@contextmanager
def translate_api_errors(action: str) -> Iterator[None]:
    """Convert a client's exception to a CloudError: "Could not <action>: ...".

    The service's message is quoted, so do not use this for requests that contain personal data.
    """
    api = import_optional("google.api_core.exceptions")
    auth = import_optional("google.auth.exceptions")
    try:
        yield
    except auth.GoogleAuthError:
        raise CloudError(
            f"Could not {action} without valid Google credentials; "
            "run `gcloud auth application-default login`."
        ) from None
    except api.GoogleAPIError as error:
        cause = " ".join(str(getattr(error, "cause", None) or error).split()).rstrip(".")
        raise CloudError(f"Could not {action}: {cause}; {DOCTOR_HINT}.") from None
