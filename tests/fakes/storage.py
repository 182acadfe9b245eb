"""A fake of Cloud Storage's JSON API on loopback, with failure injection.

It serves google-cloud-storage. Beam's client ignores STORAGE_EMULATOR_HOST, so cannot use it.
"""

import base64
import gzip
import hashlib
import itertools
import json
import re
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import google_crc32c
from pytest import MonkeyPatch

from partrec.core.storage import gcs
from tests.fakes.rest import FakeRestServer, HttpResponse, create_error_response

_MAX_PAGE_SIZE = 1000
_MAX_NAME_BYTES = 1024
_CHUNK_MULTIPLE = 256 << 10
_OBJECT = r"/storage/v1/b/([^/]+)/o/([^/]+)"
_PERMISSIONS = {
    "bucket": "storage.buckets.get",
    "policy": "storage.buckets.getIamPolicy",
    "list": "storage.objects.list",
    "get": "storage.objects.get",
    "download": "storage.objects.get",
    "upload": "storage.objects.create",
    "copy": "storage.objects.create",
    "delete": "storage.objects.delete",
}


@dataclass
class StoredObject:
    data: bytes
    generation: int
    fields: dict  # those that the uploader may set, such as contentType and metadata
    hashes: dict
    created: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass
class Bucket:
    fields: dict  # added to its resource, such as location
    objects: dict[str, StoredObject] = field(default_factory=dict)
    bindings: list[dict] = field(default_factory=list)  # of its IAM policy
    denied: set[str] = field(default_factory=set)  # permissions, such as storage.objects.get


class Call(NamedTuple):
    operation: str  # bucket, policy, permissions, list, get, download, upload, copy or delete
    uri: str  # of a copy, its target


class _HttpError(Exception):
    """Its arguments are an HTTP status and a message."""


class _InjectedFailure(NamedTuple):
    operation: str
    match: str
    status: int | None
    is_handled: bool
    delay: float
    callback: Callable[[], object] | None


class FakeCloudStorage(FakeRestServer):
    """Serves the clients of every process inside `with`, or with the `bucket` fixture.

    It starts with one empty bucket, at `uri`.
    """

    uri = "gs://parts"

    def __init__(self):
        super().__init__()
        self.buckets = {}
        self.calls = []  # failed ones included
        self.page_size = _MAX_PAGE_SIZE
        self.empty_pages = False  # precede each page of a listing with an empty one
        self.rewrite_bytes = 1 << 30  # copied by one rewrite request
        self._failures = []
        self._sessions = {}
        self._generations = itertools.count(time.time_ns() // 1000)
        self._lock = threading.RLock()
        self._environment = MonkeyPatch()
        self.add_bucket("parts")

    def __enter__(self):
        self._environment.setenv("STORAGE_EMULATOR_HOST", self.origin)
        gcs.get_client.cache_clear()
        return super().__enter__()

    def __exit__(self, *_):
        self._environment.undo()
        gcs.get_client.cache_clear()
        super().__exit__()

    def add_bucket(self, name, **fields):
        self.buckets[name] = Bucket({"location": "US-CENTRAL1", **fields})
        return f"gs://{name}"

    def put(self, uri, data, **fields):
        with self._lock:
            self._store_object(*_split_uri(uri), data, fields, {})

    def put_directory(self, directory, uri):
        for path in Path(directory).rglob("*"):
            if path.is_file():
                self.put(f"{uri}/{path.relative_to(directory)}", path.read_bytes())

    def get(self, uri):
        return self.get_object(uri).data

    def get_object(self, uri):
        bucket, name = _split_uri(uri)
        return self.buckets[bucket].objects[name]

    def read_objects(self, prefix="gs://"):
        """Return the content of every object whose URI starts with `prefix`."""
        with self._lock:
            contents = {
                f"gs://{bucket}/{name}": stored.data
                for bucket in self.buckets
                for name, stored in self.buckets[bucket].objects.items()
            }
        return {uri: contents[uri] for uri in sorted(contents) if uri.startswith(prefix)}

    def fail_requests(self, operation, *statuses, match="", after_handling=False, delay=0):
        """Fail the next `operation` requests whose URI contains `match`, one per status.

        With `after_handling`, each request takes effect before it fails.
        """
        self._failures += [
            _InjectedFailure(operation, match, s, after_handling, delay, None) for s in statuses
        ]

    def run_before(self, operation, action, match=""):
        """Call `action` just before the next matching request is handled."""
        self._failures.append(_InjectedFailure(operation, match, None, True, 0, action))

    def get_requests(self, operation):
        return [call.uri for call in self.calls if call.operation == operation]

    def handle_request(self, method, target, headers, body):
        address = urlsplit(target)
        pairs = parse_qsl(address.query)
        query = dict(pairs, permissions=[value for key, value in pairs if key == "permissions"])
        try:
            operation, bucket, name, handler = self._route_request(
                method, address.path, query, headers, body
            )
        except _HttpError as error:
            return create_error_response(*error.args)
        failure = self._record_call(Call(operation, f"gs://{bucket}/{name}"))
        if failure and failure.callback:
            failure.callback()
        try:
            with self._lock:
                self._require_permission(bucket, _PERMISSIONS.get(operation))
                response = handler() if not failure or failure.is_handled else None
        except _HttpError as error:
            response = create_error_response(*error.args)
        if not failure or failure.status is None:
            return response
        time.sleep(failure.delay)
        return create_error_response(failure.status, "An injected failure.")

    def _record_call(self, call):
        with self._lock:
            self.calls.append(call)
            for index, failure in enumerate(self._failures):
                if failure.operation == call.operation and failure.match in call.uri:
                    return self._failures.pop(index)
        return None

    def _route_request(self, method, path, query, headers, body):
        """Return the operation, its bucket and object names, and its handler."""

        def match_route(methods, pattern):
            matches = method in methods.split() and re.fullmatch(pattern, path)
            return matches and [unquote(part) for part in matches.groups()]

        if groups := match_route("GET", r"/storage/v1/b/([^/]+)"):
            return "bucket", *groups, "", lambda: self._describe_bucket(*groups)
        if groups := match_route("GET", r"/storage/v1/b/([^/]+)/iam"):
            return "policy", *groups, "", lambda: self._describe_policy(*groups)
        if groups := match_route("GET", r"/storage/v1/b/([^/]+)/iam/testPermissions"):
            return "permissions", *groups, "", lambda: self._test_permissions(*groups, query)
        if groups := match_route("GET", r"/storage/v1/b/([^/]+)/o/?"):
            return (
                "list",
                *groups,
                query.get("prefix", ""),
                lambda: self._list_objects(*groups, query),
            )
        if groups := match_route("GET", f"(?:/download)?{_OBJECT}"):
            if query.get("alt") == "media":
                return "download", *groups, lambda: self._download_object(*groups, query, headers)
            return (
                "get",
                *groups,
                lambda: HttpResponse(
                    200, self._describe_object(*groups, self._find_object(*groups, query))
                ),
            )
        if groups := match_route("DELETE", _OBJECT):
            return "delete", *groups, lambda: self._delete_object(*groups, query)
        if groups := match_route("POST", f"{_OBJECT}/(rewrite|copy)To/b/([^/]+)/o/([^/]+)"):
            return "copy", *groups[3:], lambda: self._copy_object(*groups, query)
        if groups := match_route("POST PUT", r"/upload/storage/v1/b/([^/]+)/o"):
            return "upload", *groups, *self._upload_object(*groups, query, headers, body)
        raise _HttpError(400, f"The fake does not implement {method} {path}.")

    def _require_permission(self, bucket, permission):
        if bucket not in self.buckets:
            raise _HttpError(404, "The specified bucket does not exist.")
        if permission in self.buckets[bucket].denied:
            raise _HttpError(403, f"The caller does not have {permission} access to {bucket}.")

    def _describe_bucket(self, bucket):
        fields = self.buckets[bucket].fields
        return HttpResponse(200, {"kind": "storage#bucket", "id": bucket, "name": bucket, **fields})

    def _describe_policy(self, bucket):
        bindings = self.buckets[bucket].bindings
        return HttpResponse(
            200, _drop_empty_fields(kind="storage#policy", version=1, bindings=bindings)
        )

    def _test_permissions(self, bucket, query):
        granted = [name for name in query["permissions"] if name not in self.buckets[bucket].denied]
        return HttpResponse(
            200, _drop_empty_fields(kind="storage#testIamPermissions", permissions=granted)
        )

    def _describe_object(self, bucket, name, stored):
        path = f"storage/v1/b/{bucket}/o/{quote(name, safe='')}"
        timestamp = stored.created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return {
            "contentType": "application/octet-stream",
            **stored.fields,
            **stored.hashes,
            "kind": "storage#object",
            "bucket": bucket,
            "name": name,
            "size": str(len(stored.data)),
            "generation": str(stored.generation),
            "metageneration": "1",
            "timeCreated": timestamp,
            "updated": timestamp,
            "mediaLink": f"{self.origin}/download/{path}?generation={stored.generation}&alt=media",
        }

    def _find_object(self, bucket, name, query):
        stored = self.buckets[bucket].objects.get(name)
        if not stored or int(query.get("generation", stored.generation)) != stored.generation:
            raise _HttpError(404, f"No such object: {bucket}/{name}")
        _check_generation(stored, query)
        return stored

    def _list_objects(self, bucket, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        objects = self.buckets[bucket].objects
        entries = set()  # (name, is_prefix)
        for name in objects:
            if name.startswith(prefix):
                end = name.find(delimiter, len(prefix)) if delimiter else -1
                entries.add((name, False) if end < 0 else (name[: end + len(delimiter)], True))
        token = query.get("pageToken", "-")
        state, last = token[0], token[1:]
        if self.empty_pages and state == "-":
            return HttpResponse(200, {"kind": "storage#objects", "nextPageToken": f"+{last}"})
        remaining = sorted(entry for entry in entries if entry[0] > last)
        page = remaining[: min(self.page_size, int(query.get("maxResults", _MAX_PAGE_SIZE)))]
        listing = _drop_empty_fields(
            kind="storage#objects",
            items=[
                self._describe_object(bucket, n, objects[n])
                for n, is_prefix in page
                if not is_prefix
            ],
            prefixes=[name for name, is_prefix in page if is_prefix],
            nextPageToken=len(remaining) > len(page) and f"-{page[-1][0]}",
        )
        return HttpResponse(200, listing)

    def _download_object(self, bucket, name, query, headers):
        stored = self._find_object(bucket, name, query)
        data, hashes = stored.data, stored.hashes
        response_headers = {"X-Goog-Generation": stored.generation}
        if stored.fields.get("contentEncoding") == "gzip":
            response_headers["X-Goog-Stored-Content-Encoding"] = "gzip"
            if "gzip" not in headers.get("Accept-Encoding", ""):  # any range is then ignored
                return HttpResponse(200, gzip.decompress(data), response_headers)
            response_headers["Content-Encoding"] = "gzip"
        response_headers["X-Goog-Hash"] = f"crc32c={hashes['crc32c']},md5={hashes['md5Hash']}"
        if not (byte_range := re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("Range", ""))):
            return HttpResponse(200, data, response_headers)
        start = int(byte_range[1]) if byte_range[1] else max(len(data) - int(byte_range[2]), 0)
        part = data[start : int(byte_range[2]) + 1 if byte_range[1] and byte_range[2] else None]
        if not part:
            raise _HttpError(416, "Request range not satisfiable")
        response_headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return HttpResponse(206, part, response_headers)

    def _delete_object(self, bucket, name, query):
        self._find_object(bucket, name, query)
        del self.buckets[bucket].objects[name]
        return HttpResponse(204)

    def _copy_object(self, source_bucket, source, verb, bucket, name, query):
        self._require_permission(source_bucket, _PERMISSIONS["get"])
        pinned = _drop_empty_fields(generation=query.get("sourceGeneration"))
        original = self._find_object(source_bucket, source, pinned)
        size = len(original.data)
        done = min(int(query.get("rewriteToken", 0)) + self.rewrite_bytes, size)
        progress = {"totalBytesRewritten": str(done), "objectSize": str(size), "done": done == size}
        if verb == "rewrite" and done < size:
            return HttpResponse(200, progress | {"rewriteToken": str(done)})
        resource = self._store_object(bucket, name, original.data, original.fields, query)
        return HttpResponse(
            200, progress | {"resource": resource} if verb == "rewrite" else resource
        )

    def _upload_object(self, bucket, query, headers, body):
        """Return the object's name, and the handler of this step of the upload."""
        if session := self._sessions.get(query.get("upload_id")):
            return session.name, lambda: self._add_chunk(bucket, session, headers, body)
        upload_type, fields = query.get("uploadType"), {}
        if upload_type == "multipart":
            fields, body = _split_multipart(headers.get_param("boundary"), body)
        elif upload_type == "resumable":
            fields = _drop_empty_fields(contentType=headers.get("X-Upload-Content-Type"))
            fields |= json.loads(body or "{}")
        name = fields.pop("name", query.get("name", ""))
        if upload_type != "resumable":
            return name, lambda: HttpResponse(
                200, self._store_object(bucket, name, body, fields, query)
            )

        def start_session():
            _check_generation(self.buckets[bucket].objects.get(name), query)
            self._sessions[key := uuid.uuid4().hex] = _UploadSession(name, fields, query)
            path = f"upload/storage/v1/b/{bucket}/o?uploadType=resumable&upload_id={key}"
            return HttpResponse(200, headers={"Location": f"{self.origin}/{path}"})

        return name, start_session

    def _add_chunk(self, bucket, session, headers, body):
        if session.resource:
            return HttpResponse(200, session.resource)
        start, total = re.fullmatch(
            r"bytes (\d+|\*)\S*/(\d+|\*)", headers["Content-Range"]
        ).groups()
        if start != "*":
            if int(start) > len(session.data):
                raise _HttpError(400, "The chunk leaves a gap.")
            if total != str(int(start) + len(body)) and len(body) % _CHUNK_MULTIPLE:
                raise _HttpError(400, "Each chunk but the last must be a multiple of 256 KiB.")
            session.data += body[len(session.data) - int(start) :]
        if total != str(len(session.data)):
            progress = _drop_empty_fields(Range=session.data and f"bytes=0-{len(session.data) - 1}")
            return HttpResponse(308, headers=progress)
        data = bytes(session.data)
        session.resource = self._store_object(
            bucket, session.name, data, session.fields, session.query
        )
        return HttpResponse(200, session.resource)

    def _store_object(self, bucket, name, data, fields, query):
        if not 0 < len(name.encode()) <= _MAX_NAME_BYTES or re.search(r"[\r\n]|^\.\.?$", name):
            raise _HttpError(400, "The specified object name is not valid.")
        hashes = _compute_hashes(data)
        if any(fields.get(key, value) != value for key, value in hashes.items()):
            raise _HttpError(400, "The provided hash does not match the data.")
        objects = self.buckets[bucket].objects
        _check_generation(objects.get(name), query)
        if name in objects:
            self._require_permission(bucket, _PERMISSIONS["delete"])
        objects[name] = StoredObject(data, next(self._generations), fields, hashes)
        return self._describe_object(bucket, name, objects[name])


@dataclass
class _UploadSession:
    name: str
    fields: dict
    query: dict
    data: bytearray = field(default_factory=bytearray)
    resource: dict | None = None


def _split_uri(uri):
    bucket, _, name = uri.removeprefix("gs://").partition("/")
    return bucket, name


def _split_multipart(boundary, body):
    """The object's fields and its content."""
    delimiter, newline = f"--{boundary}".encode(), b"\r\n"
    fields, content = body.rpartition(newline + delimiter + b"--")[0].split(newline + delimiter, 1)
    header, _, content = content.partition(newline * 2)
    defaults = {"contentType": header.partition(b":")[2].strip().decode()}
    return defaults | json.loads(fields.partition(newline * 2)[2]), content


def _check_generation(stored, query):
    generation = stored.generation if stored else 0
    if int(query.get("ifGenerationMatch", generation)) != generation:
        raise _HttpError(412, "At least one of the pre-conditions you specified did not hold.")


def _compute_hashes(data):
    digests = {"md5Hash": hashlib.md5(data), "crc32c": google_crc32c.Checksum(data)}
    return {name: base64.b64encode(value.digest()).decode() for name, value in digests.items()}


def _drop_empty_fields(**fields):
    return {name: value for name, value in fields.items() if value}
