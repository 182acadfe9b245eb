"""Pseudonymization by Cloud DLP. Every response is validated before it is used."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...core.gcp.clients import (
    DOCTOR_HINT,
    CloudError,
    GcpSettings,
    call_with_retry,
    import_optional,
    translate_api_errors,
)
from ...core.pseudonyms import SAMPLE_TEXT, Key

# A request is limited to 0.5 MB. A row takes its value plus _ROW_OVERHEAD_BYTES for its index and
# framing, so this also keeps a two-column table under the limit of 50,000 cells.
_MAX_TABLE_BYTES = 490_000
_ROW_OVERHEAD_BYTES = 24
ATTEMPT_TIMEOUT_SECONDS = 60.0
TOTAL_TIMEOUT_SECONDS = 600.0  # the quota is per minute, and shared by all workers
MAX_CACHE_SIZE = 500_000  # values; a larger cache is cleared
_PSEUDONYM = re.compile(rb"[A-Za-z0-9+/]{43}=")
_HEADERS = [{"name": "row"}, {"name": "value"}]
# The server and `partrec forget` look up users by these fields, with the local key only.
_LOOKUP_FIELDS = ("user_userId", "user_email")
_HINTS = {
    "PERMISSION_DENIED": "enable dlp.googleapis.com and grant roles/dlp.user",
    "RESOURCE_EXHAUSTED": "raise the project's DLP quota, or lower beam.workers",
    "INVALID_ARGUMENT": "check gcp.project and gcp.region",
}
_QUOTA_PROJECT_PERMISSION = "serviceusage.services.use"
_QUOTA_PROJECT_HINT = (
    "grant roles/serviceusage.serviceUsageConsumer on the quota project, which is gcp.project "
    "unless `gcloud auth application-default set-quota-project` has set another"
)


class DlpHasher:
    """DLP's keyed hash with the workspace key. Pseudonyms are cached, so a value is sent once.

    DLP documents the same HMAC construction as `Key`, but not its encoding of a value. SAMPLE_TEXT
    is therefore hashed first, to test whether the two agree.
    """

    def __init__(
        self, key: Key, gcp: GcpSettings, timeout_seconds: float = TOTAL_TIMEOUT_SECONDS
    ) -> None:
        self._key, self._parent = key, gcp.parent
        self._api = import_optional("google.cloud.dlp_v2")
        self._timeouts = min(ATTEMPT_TIMEOUT_SECONDS, timeout_seconds), timeout_seconds
        with translate_api_errors("reach Cloud DLP"):
            self._client = self._api.DlpServiceClient(credentials=_load_credentials(gcp.project))
        self._cache: dict[bytes, bytes] = {}
        self.pseudonym_sample = self._hash_values([SAMPLE_TEXT.encode()])[0].decode()

    @property
    def agrees_with_key(self) -> bool:
        return self.pseudonym_sample == self._key.pseudonym_sample

    def supports_field(self, field: str) -> bool:
        """False for _LOOKUP_FIELDS if DLP's pseudonyms differ from those of the local key."""
        return self.agrees_with_key or field not in _LOOKUP_FIELDS

    def pseudonymize_all(self, values: list[bytes]) -> list[bytes]:
        if len(self._cache) > MAX_CACHE_SIZE:
            self._cache = {}
        cache = self._cache
        uncached_values = [value for value in dict.fromkeys(values) if value not in cache]
        # Empty and oversized values cannot be sent, and must not fail every run.
        local_values = [
            value
            for value in uncached_values
            if not 0 < len(value) <= _MAX_TABLE_BYTES - _ROW_OVERHEAD_BYTES
        ]
        cache.update(zip(local_values, self._key.pseudonymize_all(local_values), strict=True))
        for batch in split_into_requests(value for value in uncached_values if value not in cache):
            pseudonyms = self._hash_values(batch)
            if self.agrees_with_key and pseudonyms != self._key.pseudonymize_all(batch):
                raise _create_response_error("pseudonyms that do not match the key")
            cache.update(zip(batch, pseudonyms, strict=True))
        return [cache[value] for value in values]

    def _hash_values(self, values: list[bytes]) -> list[bytes]:
        response = self._send_request(self._build_request(values))
        rows = [[cell.string_value for cell in row.values] for row in response.item.table.rows]
        if len(rows) != len(values) or any(len(row) != len(_HEADERS) for row in rows):
            raise _create_response_error(
                f"a table whose shape is not {len(values)} x {len(_HEADERS)}"
            )
        if any(row_id != str(index) for index, (row_id, _) in enumerate(rows)):
            raise _create_response_error("rows out of order")
        pseudonyms = [pseudonym.encode() for _, pseudonym in rows]
        if not set(values).isdisjoint(pseudonyms):
            raise _create_response_error("a value unchanged")
        if len(set(filter(_PSEUDONYM.fullmatch, pseudonyms))) < len(values):
            raise _create_response_error("malformed or duplicate pseudonyms")
        return pseudonyms

    def _build_request(self, values: list[bytes]) -> Any:
        """Use a record transformation of the value column; an infoType detector misses values."""
        transformation = {
            "crypto_hash_config": {"crypto_key": {"unwrapped": {"key": self._key.secret}}}
        }
        column = {"fields": _HEADERS[1:], "primitive_transformation": transformation}
        request = self._api.DeidentifyContentRequest(
            parent=self._parent,
            deidentify_config={
                "record_transformations": {"field_transformations": [column]},
                "transformation_error_handling": {"throw_error": {}},
            },
            item={"table": {"headers": _HEADERS}},
        )
        rows = type(request).pb(request).item.table.rows  # proto-plus wrappers are slow per row
        for index, value in enumerate(values):
            cells = rows.add().values
            cells.add(string_value=str(index))
            cells.add(string_value=value.decode())
        return request

    def _send_request(self, request: Any) -> Any:
        """Report an error by its status code only, because DLP's message may quote a value."""
        try:
            response = call_with_retry(self._client.deidentify_content, request, *self._timeouts)
        except import_optional("google.api_core.exceptions").GoogleAPIError as error:
            last_error = getattr(error, "cause", error)  # RetryError wraps the last error
            status = getattr(last_error.grpc_status_code, "name", "UNKNOWN")
            hint = _HINTS.get(status, DOCTOR_HINT)
            if _QUOTA_PROJECT_PERMISSION in str(last_error):
                hint = _QUOTA_PROJECT_HINT
            raise CloudError(f"Cloud DLP returned {status}; {hint}.") from None
        return type(response).pb(response)


def split_into_requests(values: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Split `values` into batches of at most _MAX_TABLE_BYTES."""
    batch: list[bytes] = []
    byte_count = 0
    for value in values:
        if byte_count + len(value) + _ROW_OVERHEAD_BYTES > _MAX_TABLE_BYTES:
            yield batch
            batch, byte_count = [], 0
        batch.append(value)
        byte_count += len(value) + _ROW_OVERHEAD_BYTES
    if batch:
        yield batch


def _load_credentials(project: str) -> Any:
    """DLP rejects user credentials that have no quota project, so they get `project`.

    A service account needs none, and would need another permission to name one.
    """
    credentials, _ = import_optional("google.auth").default()
    is_user = isinstance(credentials, import_optional("google.oauth2.credentials").Credentials)
    if is_user and not credentials.quota_project_id:
        return credentials.with_quota_project(project)
    return credentials


def _create_response_error(description: str) -> CloudError:
    return CloudError(f"Cloud DLP returned {description}, so nothing was loaded; run again.")
