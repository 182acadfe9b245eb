"""Checks of the credentials, the project, images and service accounts.

Each needs only a simple REST request, which does not justify installing a client library.
"""

import re
from typing import Any
from urllib.parse import quote

import google.auth
from google.api_core import exceptions as errors
from google.auth.transport.requests import AuthorizedSession, Request

from ...core.errors import SettingsError
from ...core.gcp.clients import (
    CloudError,
    GcpSettings,
    create_retry_policy,
    import_optional,
    translate_api_errors,
)
from .checks import CHECK_TIMEOUT_SECONDS, CheckWarning, PermissionDeniedError

API_URL_TEMPLATE = "https://{service}.googleapis.com/{path}"

_REQUEST_TIMEOUT_SECONDS = 10.0
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_ACT_AS_PERMISSION = "iam.serviceAccounts.actAs"
_IMAGE_URI = re.compile(
    r"(?P<location>[a-z0-9-]+)-docker\.pkg\.dev/(?P<project>[^/]+)/(?P<repository>[^/]+)/"
    r"(?P<package>[^:@]+)(:(?P<tag>[^:@]+))?(@(?P<digest>.+))?"
)


def check_libraries(modules: list[str]) -> str:
    for module in modules:
        import_optional(module)
    return "installed"


def check_credentials() -> str:
    with translate_api_errors("sign in"):
        credentials = _get_credentials()
        if not credentials.valid:
            credentials.refresh(Request())
    return getattr(credentials, "service_account_email", "the application default")


def check_project(gcp: GcpSettings) -> str:
    name = gcp.require_project()
    project = _find_resource("cloudresourcemanager", f"v1/projects/{quote(name, safe='')}")
    if not project or project["lifecycleState"] != "ACTIVE":
        raise SettingsError(f"There is no active project {name}; correct gcp.project.")
    return f"{name}, working in {gcp.region}"


def check_image(image: str, region: str) -> str:
    if not (match := _IMAGE_URI.fullmatch(image)):
        raise CheckWarning(f"{image} is not in Artifact Registry; verify that it can be pulled.")
    fields = {name: quote(text or "", safe=":") for name, text in match.groupdict().items()}
    package = "projects/{project}/locations/{location}/repositories/{repository}/packages/{package}"
    version = (
        f"versions/{fields['digest']}" if fields["digest"] else f"tags/{fields['tag'] or 'latest'}"
    )
    if not _find_resource("artifactregistry", f"v1/{package.format(**fields)}/{version}"):
        raise SettingsError(f"There is no image {image}; build it with deploy/cloudbuild.yaml.")
    if match["location"] != region:
        raise CheckWarning(f"{image} is not in {region}; push it to a repository there.")
    return image


def check_account(email: str) -> str:
    path = f"v1/projects/-/serviceAccounts/{quote(email, safe='@')}"
    if not (account := _find_resource("iam", path)):
        raise SettingsError(f"There is no service account {email}; create it.")
    if account.get("disabled"):
        raise SettingsError(f"{email} is disabled; enable it.")
    granted = _find_resource(
        "iam", f"{path}:testIamPermissions", {"permissions": [_ACT_AS_PERMISSION]}
    )
    if not granted or _ACT_AS_PERMISSION not in granted.get("permissions", []):
        raise PermissionDeniedError(
            f"You lack permission to act as {email}; grant roles/iam.serviceAccountUser on it."
        )
    return email


def send_request(service: str, path: str, body: Any = None) -> dict[str, Any]:
    """GET `path`, or POST `body` to it. Raise google.api_core's exceptions, as the clients do."""
    session = AuthorizedSession(_get_credentials())
    url = API_URL_TEMPLATE.format(service=service, path=path)

    def send_once() -> dict[str, Any]:
        try:
            response = session.request(
                "POST" if body else "GET", url, json=body, timeout=_REQUEST_TIMEOUT_SECONDS
            )
        except OSError:  # the base class of requests' exceptions
            raise CloudError(
                f"Could not reach {service}.googleapis.com; check the network."
            ) from None
        if not response.ok:
            raise errors.from_http_response(response)
        return response.json()

    with session:
        return create_retry_policy(CHECK_TIMEOUT_SECONDS / 2)(send_once)()


def _find_resource(service: str, path: str, body: Any = None) -> dict[str, Any] | None:
    """Return the resource at `path`, or None if it does not exist.

    A 403 is only a warning, because a run needs no permission to view these resources. Google also
    returns 403 instead of 404 for some missing resources.
    """
    with translate_api_errors(f"query {service}.googleapis.com"):
        try:
            return send_request(service, path, body)
        except (errors.NotFound, errors.BadRequest):
            return None
        except errors.Forbidden:
            raise CheckWarning(
                f"{path.partition('/')[2]} does not exist, or you lack permission to view it; "
                f"check its name, your roles, and that {service}.googleapis.com is enabled."
            ) from None


def _get_credentials() -> Any:
    return google.auth.default(_SCOPES)[0]
