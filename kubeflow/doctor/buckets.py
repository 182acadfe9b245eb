"""Cloud Storage checks. They query permissions with testIamPermissions, and write nothing."""

from collections.abc import Callable, Iterator
from typing import Any

from google.api_core.exceptions import Forbidden, NotFound

from ...core.errors import SettingsError
from ...core.gcp.clients import translate_api_errors
from ...core.settings import Paths
from ...pipeline.config.settings import Settings
from .checks import CheckWarning, PermissionDeniedError
from .workspace import check_input

_READ_PERMISSIONS = ["storage.objects.get", "storage.objects.list"]
_WRITE_PERMISSIONS = [*_READ_PERMISSIONS, "storage.objects.create", "storage.objects.delete"]
_PUBLIC_MEMBERS = {"allUsers", "allAuthenticatedUsers"}


def get_bucket_uri(uri: str) -> str:
    """Return gs://NAME, or "" if `uri` is not in Cloud Storage."""
    scheme, _, path = uri.partition("://")
    return f"gs://{path.partition('/')[0]}" if scheme in ("gs", "gcs") else ""


def get_location(uri: str) -> str:
    return _inspect_bucket(uri, _load_metadata).location.lower()


def check_bucket(uri: str, settings: Settings) -> str:
    location, region = get_location(uri), settings.gcp.region
    if settings.gcp.project and location != region:
        raise CheckWarning(
            f"The bucket is in {location} but gcp.region is {region}, which is slower and costs "
            "more; use a bucket in that region, or change gcp.region."
        )
    return f"in {location}"


def check_access(name: str, uri: str, *, writes: bool) -> str:
    required = _WRITE_PERMISSIONS if writes else _READ_PERMISSIONS
    granted = _inspect_bucket(uri, lambda bucket: bucket.test_iam_permissions(required))
    if missing := [permission for permission in required if permission not in granted]:
        role = "objectAdmin" if writes else "objectViewer"
        raise PermissionDeniedError(
            f"You lack {', '.join(missing)} on {get_bucket_uri(uri)}; grant roles/storage.{role}."
        )
    return f"{uri} can be written" if writes else check_input(name, uri)


def check_privacy(name: str, paths: Paths) -> str:
    """Fail if the bucket of paths.`name` is public, and warn if its access is too broad."""
    uri = getattr(paths, name)
    bucket = _inspect_bucket(uri, _load_metadata)
    policy = _inspect_bucket(uri, lambda bucket: bucket.get_iam_policy(requested_policy_version=3))
    members = {member for binding in policy.bindings for member in binding["members"]}
    prevents_public_access = bucket.iam_configuration.public_access_prevention == "enforced"
    if (public_members := sorted(members & _PUBLIC_MEMBERS)) and not prevents_public_access:
        raise SettingsError(
            f"{get_bucket_uri(uri)} is open to {' and '.join(public_members)}; "
            f"run `gcloud storage buckets update {get_bucket_uri(uri)} --public-access-prevention`."
        )
    if warnings := list(_list_privacy_warnings(name, paths, bucket, members)):
        raise CheckWarning(" ".join(warnings))
    return "not public" if name == "data" else "restricted"


def _list_privacy_warnings(
    name: str, paths: Paths, bucket: Any, members: set[str]
) -> Iterator[str]:
    if not bucket.iam_configuration.uniform_bucket_level_access_enabled:
        yield "Objects can have individual ACLs; enable uniform bucket-level access."
    if name != "logs" and bucket.versioning_enabled:
        yield "Deleted objects are retained, including erased users' data; disable versioning."
    if name == "data":
        return
    if get_bucket_uri(getattr(paths, name)) == get_bucket_uri(paths.data):
        yield f"Readers of paths.data can read raw data; move paths.{name} to another bucket."
    if any(member.startswith("projectViewer:") for member in members):
        yield "Project viewers have a role on the bucket; remove projectViewer from its policy."


def _load_metadata(bucket: Any) -> Any:
    bucket.reload()
    return bucket


def _inspect_bucket(uri: str, inspect: Callable[[Any], Any]) -> Any:
    from ...core.storage.gcs import get_client  # needs the gcp extra

    name = get_bucket_uri(uri)
    with translate_api_errors(f"inspect {name}"):
        try:
            return inspect(get_client().bucket(name.removeprefix("gs://")))
        except NotFound:
            raise SettingsError(
                f"There is no bucket {name}; create it, or correct [paths]."
            ) from None
        except Forbidden:
            raise CheckWarning(
                f"You lack permission to inspect {name}; grant storage.buckets.get and "
                "storage.buckets.getIamPolicy."
            ) from None
