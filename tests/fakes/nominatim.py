"""Loopback fakes of Nominatim's search API and of a file download server."""

import json
import threading
from collections import deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def serve_http(handle_request):
    """Yield the URL of a server that responds with `handle_request(url, headers)`: (status, body).

    Like a server that generates its downloads, it sends no Content-Length and ignores Range.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = handle_request(urlsplit(self.path), self.headers)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class FakeNominatim:
    """Rejects a library's default User-Agent, as the public server's usage policy does."""

    def __init__(self, coordinates_by_address):
        self.coordinates_by_address = coordinates_by_address
        self.requested_addresses = []
        self.statuses = deque()  # of the next responses

    def handle_request(self, url, headers):
        parameters = dict(parse_qsl(url.query))
        if (url.path, parameters.get("format")) != ("/search", "json"):
            return 404, b""
        if headers["User-Agent"].lower().startswith(("geopy", "python")):
            return 403, b""
        self.requested_addresses.append(address := parameters["q"])
        if self.statuses and (status := self.statuses.popleft()) != 200:
            return status, b""
        matches = (
            [self.coordinates_by_address[address]] if address in self.coordinates_by_address else []
        )
        results = [{"lat": str(y), "lon": str(x), "display_name": address} for y, x in matches]
        return 200, json.dumps(results).encode()
