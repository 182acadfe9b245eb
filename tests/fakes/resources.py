"""Fake APIs for what `doctor` looks up: projects, service accounts, images and Dataflow jobs."""

import json
from urllib.parse import urlsplit

from tests.fakes.rest import FakeRestServer, HttpResponse, create_error_response


class FakeResourceApis(FakeRestServer):
    """`url_template` has the fields {service} and {path}."""

    def __init__(self):
        super().__init__()
        self.responses = {}  # a JSON resource or an error status, by "service/path"
        self.denied_permissions = set()
        self.failure_statuses = []  # returned by the next requests
        self.url_template = self.origin + "/{service}/{path}"

    def handle_request(self, method, target, headers, body):
        name, is_permission_test, _ = urlsplit(target).path[1:].partition(":testIamPermissions")
        resource = (
            self.failure_statuses.pop(0) if self.failure_statuses else self.responses.get(name, 404)
        )
        if method != ("POST" if is_permission_test else "GET"):
            return create_error_response(405, "The fake is read-only.")
        if isinstance(resource, int):
            return create_error_response(resource, f"The request for {name} failed.")
        if not is_permission_test:
            return HttpResponse(200, resource)
        granted = [
            each for each in json.loads(body)["permissions"] if each not in self.denied_permissions
        ]
        return HttpResponse(200, {"permissions": granted} if granted else {})
