"""A fake of the Secret Manager methods that partrec uses."""

import base64
import re

from google.cloud import secretmanager_v1 as api
from grpc import StatusCode

from tests.fakes.rpc import get_resource, require_argument, require_precondition

SECRET = "projects/acme/secrets/partrec-key"
_SERVICE = "google.cloud.secretmanager.v1.SecretManagerService"
_MAX_PAYLOAD_BYTES = 64 << 10


class FakeSecretManager:
    """Add keys with `add_version`, and failures with `google.inject_failures(METHOD, ...)`."""

    def __init__(self, google):
        self.versions = {}  # payloads by secret, oldest first; None for a disabled version
        for method, handler in {
            "CreateSecret": self._create_secret,
            "AddSecretVersion": self._handle_add_version,
            "AccessSecretVersion": self._access_version,
        }.items():
            google.add_handler(_SERVICE, method, getattr(api, f"{method}Request"), handler)

    def add_version(self, secret=SECRET, payload=base64.b64encode(bytes(range(32)))):  # noqa: B008
        self.versions.setdefault(secret, []).append(payload)

    def _create_secret(self, request):
        name = f"{request.parent}/secrets/{request.secret_id}"
        is_valid = re.fullmatch(r"projects/[^/]+/secrets/[\w-]{1,255}", name, re.ASCII)
        require_argument(is_valid, "The secret's name is malformed.")
        policy = api.Replication.pb(request.secret.replication).WhichOneof("replication")
        require_argument(policy, "A secret needs a replication policy.")
        require_argument(name not in self.versions, f"{name} exists.", StatusCode.ALREADY_EXISTS)
        self.versions[name] = []
        return api.Secret(name=name)

    def _handle_add_version(self, request):
        get_resource(self.versions, request.parent)
        require_argument(
            0 < len(request.payload.data) <= _MAX_PAYLOAD_BYTES, "Invalid payload size."
        )
        self.add_version(request.parent, request.payload.data)
        number = len(self.versions[request.parent])
        return api.SecretVersion(name=f"{request.parent}/versions/{number}")

    def _access_version(self, request):
        match = re.fullmatch(r"(projects/[^/]+/secrets/[^/]+)/versions/(latest|\d+)", request.name)
        require_argument(match, "The version's name is malformed.")
        payloads = self.versions.get(match[1], [])
        number = len(payloads) if match[2] == "latest" else int(match[2])
        require_argument(
            0 < number <= len(payloads), "There is no such version.", StatusCode.NOT_FOUND
        )
        name = f"{match[1]}/versions/{number}"
        require_precondition(payloads[number - 1] is not None, f"{name} is in DISABLED state.")
        return api.AccessSecretVersionResponse(name=name, payload={"data": payloads[number - 1]})
