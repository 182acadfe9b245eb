"""Cloud DLP's content.deidentify, for tables and the keyed hash, within its documented limits."""

import base64
import hmac
import re
import time

from google.api_core import grpc_helpers
from google.auth.credentials import AnonymousCredentials
from google.cloud import dlp_v2 as api
from google.oauth2.credentials import Credentials
from grpc import StatusCode

from tests.fakes.rpc import RpcError, require_argument

MAX_REQUEST_BYTES = 500_000
MAX_CELLS = 50_000
_MAX_TRANSFORMATIONS = 100
_REQUESTS_PER_MINUTE = 600


class UserCredentials(AnonymousCredentials, Credentials):
    """The type that `gcloud auth application-default login` gives, without any token."""


class FakeDlp:
    """Use `google.inject_failures` for errors, and `corrupt_response` for invalid responses."""

    def __init__(self, google):
        self.hashed_values = []  # in request order
        self.suffix = b""  # DLP does not document its encoding; a suffix simulates a different one
        # May modify response_table, or raise RpcError.
        self.corrupt_response = lambda request_table, response_table: None
        self.quota_projects = set()  # in which the caller has serviceusage.services.use
        self.billed_project = None  # the latest client's x-goog-user-project header
        self._is_user = False
        self._request_times = []
        service = "google.privacy.dlp.v2.DlpService"
        google.add_handler(
            service, "DeidentifyContent", api.DeidentifyContentRequest, self._handle_deidentify
        )

    def sign_in(self, monkeypatch, credentials):
        """Make `credentials` the default. A loopback channel sends none, so this records them."""
        create_loopback_channel = grpc_helpers.create_channel

        def create_channel(*arguments, credentials, quota_project_id=None, **options):
            self._is_user = isinstance(credentials, Credentials)
            self.billed_project = quota_project_id or credentials.quota_project_id
            return create_loopback_channel(*arguments, **options)

        monkeypatch.setattr("google.auth.default", lambda *_, **__: (credentials, None))
        monkeypatch.setattr(grpc_helpers, "create_channel", create_channel)

    def _handle_deidentify(self, wrapped_request):
        request = api.DeidentifyContentRequest.pb(wrapped_request)
        self._validate_request(request)
        response = api.DeidentifyContentResponse.pb()(item=request.item)
        table = response.item.table
        names = [header.name for header in table.headers]
        for (
            transformation
        ) in request.deidentify_config.record_transformations.field_transformations:
            key = (
                transformation.primitive_transformation.crypto_hash_config.crypto_key.unwrapped.key
            )
            require_argument(
                len(key) in (32, 64), "The fake only hashes, with a key of 32 or 64 bytes."
            )
            for field in transformation.fields:
                require_argument(field.name in names, f"The table has no column {field.name}.")
                for row in table.rows:
                    self._hash_cell(row.values[names.index(field.name)], key)
        self.corrupt_response(request.item.table, table)
        return response

    def _check_quota_project(self):
        if self.billed_project:
            message = f"Caller lacks serviceusage.services.use in project {self.billed_project}."
            is_allowed = self.billed_project in self.quota_projects
        else:
            message = "The dlp.googleapis.com API requires a quota project."
            is_allowed = not self._is_user
        require_argument(is_allowed, message, StatusCode.PERMISSION_DENIED)

    def _validate_request(self, request):
        self._check_quota_project()
        now = time.monotonic()
        self._request_times = [
            *(sent_at for sent_at in self._request_times if sent_at > now - 60),
            now,
        ]
        if len(self._request_times) > _REQUESTS_PER_MINUTE:
            raise RpcError(StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded for requests per minute.")
        table, config = request.item.table, request.deidentify_config
        transformations = config.record_transformations.field_transformations
        require_argument(
            re.fullmatch(r"projects/[^/]+(/locations/[^/]+)?", request.parent), "Invalid parent."
        )
        require_argument(request.ByteSize() <= MAX_REQUEST_BYTES, "The request is too large.")
        require_argument(
            len(table.rows) * len(table.headers) <= MAX_CELLS, "Too many table values."
        )
        require_argument(
            0 < len(transformations) <= _MAX_TRANSFORMATIONS, "Too few or many transformations."
        )
        require_argument(
            all(len(row.values) == len(table.headers) for row in table.rows), "Wrong cell count."
        )

    def _hash_cell(self, cell, key):
        require_argument(cell.string_value, "The hash of an empty value is undocumented.")
        self.hashed_values.append(cell.string_value)
        digest = hmac.digest(key, cell.string_value.encode() + self.suffix, "sha256")
        cell.string_value = base64.b64encode(digest).decode()
