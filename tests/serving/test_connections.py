"""Timeouts, memory bounds and protocol upgrades, on real sockets to a server process."""

import codecs
import http.client
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.polling import wait_until
from tests.predictions import remove_ids

TIMEOUT_SECONDS = 1
TEST_TIMEOUT_SECONDS = 20
LARGE_RESPONSE_BYTES = 18_000_000
# Like the largest prediction, /large returns 18 MB, but it takes no time to compute.
# That is more than the kernel's socket buffers hold, so it stays unsent until the client reads it.
SERVER_PROGRAM = f"""
import asyncio, gc, json, os, sys, tracemalloc
from starlette.responses import Response
from starlette.routing import Route
from partrec.serving.server import run_server
from partrec.serving.settings import ServerSettings

async def respond_large(request):
    return Response(b"x" * {LARGE_RESPONSE_BYTES})

async def measure_heap(request):
    tracemalloc.start()
    gc.collect()
    return Response(str(tracemalloc.get_traced_memory()[0]))

async def respond_slowly(request):
    await asyncio.sleep(float(request.query_params["seconds"]))
    return Response(b"done")

async def get_pid(request):
    return Response(str(os.getpid()))

endpoints = dict(large=respond_large, heap=measure_heap, slow=respond_slowly, pid=get_pid)
routes = [Route("/" + name, endpoint) for name, endpoint in endpoints.items()]
settings = ServerSettings(port=0, **json.loads(sys.argv[2]))
run_server(sys.argv[1], None, settings, lambda url: print(url, flush=True), lambda *_: routes)
"""
BODY = b'{"instances": [{"k": 3}]}'
HTTP2_UPGRADE_HEADERS = (
    "Connection: Upgrade, HTTP2-Settings",
    "Upgrade: h2c",
    "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA",
)


def format_head(request_line, *headers):
    return "\r\n".join([f"{request_line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def format_post(body=BODY, *headers):
    return format_head("POST /predict", f"Content-Length: {len(body)}", *headers) + body


class Client:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), TEST_TIMEOUT_SECONDS)
        self.reader = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def send_until_blocked(self, data):
        """Return how many bytes of `data` were sent before the server stopped reading."""
        sent_bytes = 0
        while sent_bytes < len(data) and select.select([], [self.socket], [], 0.5)[1]:
            sent_bytes += self.socket.send(data[sent_bytes:])
        return sent_bytes

    def read_response(self):
        status = int(self.reader.readline().split()[1])
        headers = http.client.parse_headers(self.reader)
        return status, self.reader.read(int(headers.get("content-length", 0)))

    def count_bytes_until_closed(self):
        byte_count = 0
        with suppress(ConnectionResetError):
            while chunk := self.reader.read1(1 << 20):
                byte_count += len(chunk)
        return byte_count

    def is_reset(self):
        """Return whether the server has reset the connection, without reading from it."""
        poller = select.poll()
        poller.register(self.socket, select.POLLHUP)
        return bool(poller.poll(0))

    def wait_for_response(self):
        assert self.socket.recv(1, socket.MSG_PEEK)
        return self

    def close(self):
        self.reader.close()
        self.socket.close()


class Server:
    def __init__(self, process, exit_stack):
        self.process, self._exit_stack = process, exit_stack
        self.port = int(process.stdout.readline().rpartition(":")[2])

    def connect(self):
        client = Client(self.port)
        self._exit_stack.callback(client.close)
        return client

    def is_ready(self):
        client = self.connect().send(format_head("GET /health", "Connection: close"))
        return client.read_response()[0] == 200

    def is_listening(self):
        with suppress(ConnectionError):
            return bool(self.connect())
        return False

    def measure_heap_bytes(self):
        """Return the size of the live Python objects allocated since the first call."""
        return int(self.connect().send(format_head("GET /heap")).read_response()[1])


@contextmanager
def start_server(bundle, **settings):
    command = [sys.executable, "-c", SERVER_PROGRAM, str(bundle), json.dumps(settings)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            with ExitStack() as exit_stack:
                server = Server(process, exit_stack)
                wait_until(server.is_ready)
                yield server
            process.terminate()
            assert process.wait(TEST_TIMEOUT_SECONDS) == 0
        finally:
            process.kill()
        output = process.stdout.read()
        assert "Traceback" not in output and "ASGI" not in output, output


@pytest.fixture(scope="module")
def server(bundle):
    with start_server(bundle, max_unsent_bytes=3 * LARGE_RESPONSE_BYTES) as server:
        yield server


@pytest.fixture(scope="module")
def short_timeout_server(bundle):
    with start_server(
        bundle,
        read_timeout_seconds=TIMEOUT_SECONDS,
        write_timeout_seconds=TIMEOUT_SECONDS,
        idle_timeout_seconds=2 * TIMEOUT_SECONDS,
    ) as server:
        yield server


def read_predictions(client):
    status, body = client.read_response()
    return status, remove_ids(json.loads(body))


@pytest.fixture(scope="module")
def expected_response(server):
    status, body = read_predictions(server.connect().send(format_post()))
    assert status == 200 and len(body["predictions"][0]["components"]) == 3
    return status, body


def test_body_with_byte_order_mark_is_accepted(server, expected_response):
    client = server.connect().send(format_post(codecs.BOM_UTF8 + BODY))
    assert read_predictions(client) == expected_response


@pytest.mark.parametrize(
    "headers", [HTTP2_UPGRADE_HEADERS, ("Connection: Upgrade", "Upgrade: websocket")]
)
def test_upgrade_header_is_ignored(server, expected_response, headers):
    chunked_head = format_head("POST /predict", "Transfer-Encoding: chunked", *headers)
    requests = [
        format_post(BODY, *headers),
        format_post(BODY + b" " * 300_000, *headers),
        chunked_head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY),
    ]
    client = server.connect()
    for request in requests:
        assert read_predictions(client.send(request)) == expected_response
    client.send(b"".join(requests))
    assert [read_predictions(client) for _ in requests] == [expected_response] * len(requests)

    head = format_post(BODY, "Expect: 100-continue", *headers).removesuffix(BODY)
    assert client.send(head).read_response() == (100, b"")
    assert read_predictions(client.send(BODY)) == expected_response


@pytest.mark.parametrize(
    ("request_bytes", "expected_status"),
    [
        (b"not HTTP\r\n\r\n", 400),
        (format_head("CONNECT localhost:80"), 400),
        (format_head("GET /health", "Cookie: " + "x" * 70_000)[:-4], 431),
    ],
    ids=["malformed", "connect", "long header"],
)
def test_invalid_request_gets_an_error_and_is_closed(server, request_bytes, expected_status):
    client = server.connect().send(request_bytes)
    status, body = client.read_response()
    assert (status, list(json.loads(body))) == (expected_status, ["error"])
    assert client.count_bytes_until_closed() == 0


def test_stalled_and_idle_connections_are_closed(short_timeout_server):
    connect, start_time = short_timeout_server.connect, time.monotonic()
    silent, idle = connect(), connect().send(format_post())
    stalled = [connect().send(format_post()[:length]) for length in (20, -5)]
    stalled.append(connect().send(format_post() + format_post()[:20]))
    rejected = connect().send(format_head("POST /predict", "Content-Length: 2000000"))
    assert idle.read_response()[0] == stalled[-1].read_response()[0] == 200
    assert rejected.read_response()[0] == 413
    idle.send(b"\r\n")  # not the start of a request

    assert [client.read_response()[0] for client in stalled] == [408] * 3
    assert time.monotonic() - start_time >= TIMEOUT_SECONDS
    for client in (*stalled, silent, rejected, idle):
        assert client.count_bytes_until_closed() == 0
    assert time.monotonic() - start_time >= 2 * TIMEOUT_SECONDS


@pytest.mark.parametrize(
    "prefix",
    [b"GET /health HTTP/1.1\r\nCookie: ", format_head("POST /predict", "Content-Length: 9999")],
    ids=["headers", "body"],
)
def test_sending_byte_by_byte_does_not_extend_the_read_timeout(short_timeout_server, prefix):
    client = short_timeout_server.connect().send(prefix)
    with pytest.raises(ConnectionError):
        wait_until(lambda: not client.send(b"x"))


def test_time_spent_computing_counts_towards_no_timeout(short_timeout_server):
    slow_request = format_head(f"GET /slow?seconds={2.5 * TIMEOUT_SECONDS}")
    client = short_timeout_server.connect().send(slow_request + format_post()[:20])
    assert client.read_response() == (200, b"done")
    assert client.send(format_post()[20:]).read_response()[0] == 200


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_unread_response_is_dropped_after_the_write_timeout(short_timeout_server, connection):
    request = format_head("GET /large", f"Connection: {connection}")
    start_time = time.monotonic()
    client = short_timeout_server.connect().send(request)
    wait_until(client.is_reset)
    assert time.monotonic() - start_time >= TIMEOUT_SECONDS
    assert client.count_bytes_until_closed() < LARGE_RESPONSE_BYTES


def test_oldest_unread_responses_are_dropped_above_max_unsent_bytes(server):
    request = format_head("GET /large", "Connection: close")
    clients = [server.connect().send(request).wait_for_response() for _ in range(10)]
    assert server.is_ready()  # also ensures that the last response has been written
    is_complete = [client.count_bytes_until_closed() > LARGE_RESPONSE_BYTES for client in clients]
    assert is_complete == [False] * 7 + [True] * 3


def test_pipelined_requests_keep_one_response_in_memory(server):
    initial_bytes = server.measure_heap_bytes()
    client = server.connect().send(format_head("GET /large") * 3)
    backlog = memoryview(format_head("GET /health") * 1_000_000)
    assert client.send_until_blocked(backlog) < len(backlog)
    for _ in range(3):
        client.wait_for_response()
        assert server.measure_heap_bytes() - initial_bytes < 1.5 * LARGE_RESPONSE_BYTES
        assert len(client.read_response()[1]) == LARGE_RESPONSE_BYTES
    assert {client.read_response()[0] for _ in range(1000)} == {200}
    assert server.measure_heap_bytes() - initial_bytes < 0.5 * LARGE_RESPONSE_BYTES
    client.close()


def test_pipelined_responses_are_in_request_order(server):
    counts = [1 + index % 7 for index in range(300)]
    bodies = [b'{"instances": [{"k": %d}]}' % count for count in counts]
    client = server.connect().send(b"".join(map(format_post, bodies)))
    predictions = [json.loads(client.read_response()[1])["predictions"][0] for _ in counts]
    assert [len(prediction["components"]) for prediction in predictions] == counts


@pytest.mark.parametrize("worker_count", [1, 2])
def test_sigterm_finishes_open_requests_and_abandons_stalled_ones(bundle, worker_count):
    with start_server(bundle, workers=worker_count, shutdown_timeout_seconds=4) as server:
        head = format_post(BODY, "Expect: 100-continue").removesuffix(BODY)
        finishing, stalled = server.connect().send(head), server.connect().send(head + BODY[:5])
        assert finishing.read_response()[0] == stalled.read_response()[0] == 100
        server.connect().send(head[:20])
        server.connect().send(format_head("GET /large")).wait_for_response()

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.is_listening())
        assert finishing.send(BODY).read_response()[0] == 200
        assert server.process.wait(TEST_TIMEOUT_SECONDS) == 0  # before the 30 s read timeout
        assert stalled.count_bytes_until_closed() == 0


def test_a_burst_of_connections_is_distributed_among_the_workers(bundle):
    request = format_head("GET /pid")
    with start_server(bundle, workers=2) as server:
        paused_pid = int(server.connect().send(request).read_response()[1])
        os.kill(paused_pid, signal.SIGSTOP)  # as if it were computing a response
        try:
            clients = [server.connect().send(request) for _ in range(32)]
            assert select.select([each.socket for each in clients], [], [], TEST_TIMEOUT_SECONDS)[0]
        finally:
            os.kill(paused_pid, signal.SIGCONT)
        assert len({client.read_response()[1] for client in clients}) == 2
