"""A loopback HTTP server, the base of every fake REST API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DISCONNECT = 0  # a pseudo-status: close the connection without a response


class HttpResponse(NamedTuple):
    status: int
    body: bytes | dict = b""
    headers: dict = {}


def create_error_response(status, message, reason=None):
    details = [{"reason": reason, "message": message}] if reason else []
    return HttpResponse(status, {"error": {"code": status, "message": message, "errors": details}})


class FakeRestServer:
    """A context manager. Subclasses define `handle_request(method, target, headers, body)`,
    which returns an HttpResponse."""

    def __init__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Ignore the error of writing to a client that timed out and disconnected."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.service.handle_request(self.command, self.path, self.headers, body)
        if response.status == DISCONNECT:
            self.close_connection = True
            return
        is_json = isinstance(response.body, dict)
        content = json.dumps(response.body).encode() if is_json else response.body
        self.send_response(response.status)
        content_type = "application/json" if is_json else "application/octet-stream"
        for name, value in {"Content-Type": content_type, **response.headers}.items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle_request

    def log_message(self, *_):
        pass
