"""A loopback gRPC server for Google's real clients, with failure injection."""

import threading
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.longrunning import operations_pb2
from google.protobuf import any_pb2


class RpcError(Exception):
    """Raised by a handler to return an error: RpcError(grpc.StatusCode.NOT_FOUND, "...")."""


class FakeGrpcServer(grpc.GenericRpcHandler):
    """Use the `google` fixture, which also redirects every process's clients to this server."""

    def __init__(self):
        self.calls = []  # (method, request), including failed calls
        self._methods = {}
        self._failures = defaultdict(deque)
        self._lock = threading.RLock()
        self._server = grpc.server(ThreadPoolExecutor(8), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def stop(self):
        self._server.stop(0)

    def add_handler(self, service, method, request_type, handler):
        """Serve /service/method with `handler(request)`. Handlers run one at a time."""
        self._methods[f"/{service}/{method}"] = request_type, handler

    def inject_failures(self, method, *codes, after_handling=False, delay=0):
        """Fail the next calls of `method` with `codes`, before or after they take effect."""
        self._failures[method].extend((code, after_handling, delay) for code in codes)

    def get_requests(self, method):
        return [request for name, request in self.calls if name == method]

    def service(self, details):
        if details.method not in self._methods:
            return None
        request_type, handler = self._methods[details.method]
        method = details.method.rpartition("/")[2]
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: self._handle_call(method, handler, request, context),
            getattr(request_type, "deserialize", None) or request_type.FromString,
            lambda response: _to_protobuf(response).SerializeToString(),
        )

    def _handle_call(self, method, handler, request, context):
        with self._lock:
            self.calls.append((method, request))
            failures = self._failures[method]
            code, is_handled, delay = failures.popleft() if failures else (None, True, 0)
            try:
                response = handler(request) if is_handled else None
            except RpcError as error:
                context.abort(*error.args)
        if code:
            time.sleep(delay)
            context.abort(code, "An injected failure.")
        return response


def require_argument(condition, message, code=grpc.StatusCode.INVALID_ARGUMENT):
    if not condition:
        raise RpcError(code, message)


def require_precondition(condition, message):
    """Validate a resource's state; `require_argument` validates the request."""
    require_argument(condition, message, grpc.StatusCode.FAILED_PRECONDITION)


def get_resource(resources, key):
    require_argument(key in resources, f"{key} is not found.", grpc.StatusCode.NOT_FOUND)
    return resources[key]


def create_done_operation(response, name="operations/1"):
    """Create a completed long-running operation with the result `response`."""
    packed = any_pb2.Any()
    packed.Pack(_to_protobuf(response))
    return operations_pb2.Operation(name=name, done=True, response=packed)


def _to_protobuf(message):
    return type(message).pb(message) if hasattr(type(message), "pb") else message
