"""One HTTP/1.1 connection, with timeouts and bounds on the memory that a client can occupy.

uvicorn 0.22 has no read or write timeout, queues pipelined requests without limit, and drops the
body of a request that offers a protocol upgrade. This extends its protocol class and so depends on
its attributes, which is why pyproject.toml allows only that minor version.
"""

import asyncio
import socket
import struct
from collections import deque
from contextlib import suppress
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from .settings import ServerSettings

MAX_HEADER_BYTES = 65_536
# The parser cannot stop between two requests, so this bounds how many it queues in one call.
_PARSE_CHUNK_BYTES = 4096
_MAX_CHECK_INTERVAL_SECONDS = 1.0
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # SO_LINGER: enabled, for 0 seconds


class _PipelineFlowControl(FlowControl):
    """Keeps reading paused while pipelined requests are queued."""

    def __init__(self, transport: asyncio.Transport, pipeline: deque) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class HttpConnection(HttpToolsProtocol):
    """One periodic check enforces every timeout, so that a request schedules no extra timer."""

    def __init__(self, settings: ServerSettings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        self._asgi_app, self.app = self.app, self._run_app
        self._unparsed = memoryview(b"")
        self._header_bytes = 0  # parsed since the last byte of a body
        self._is_receiving = False  # between a request's first and last byte
        self._is_connected = True
        self._pending_cycles: deque[RequestResponseCycle] = deque()
        self._read_deadline = self.loop.time() + settings.read_timeout_seconds
        self._response_time, self._response_bytes = 0.0, 0  # of the latest response
        self._write_deadline: float | None = None
        shortest_timeout = min(
            settings.read_timeout_seconds,
            settings.write_timeout_seconds,
            settings.idle_timeout_seconds,
        )
        self._check_interval = min(_MAX_CHECK_INTERVAL_SECONDS, shortest_timeout / 4)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _PipelineFlowControl(transport, self.pipeline)
        self._timer = self.loop.call_later(self._check_interval, self._check_deadlines)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._cancel_requests()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unparsed = memoryview(bytes(self._unparsed) + data)
        self._parse_requests()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if not self._is_receiving:  # already true if the request is parsed again without Upgrade
            self._is_receiving = True
            self._reset_read_deadline()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._pending_cycles.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._is_receiving = False
            self._reset_read_deadline()

    def on_response_complete(self) -> None:
        self._pending_cycles.popleft()
        self._response_time, self._write_deadline = self.loop.time(), None
        self._reset_read_deadline()
        super().on_response_complete()
        if self.flow.write_paused:
            self._limit_unsent_bytes()
        self._parse_requests()
        self.flow.resume_reading()

    def timeout_keep_alive_handler(self) -> None:
        """Replaced by `_check_deadlines`, which also covers a connection without a response."""

    async def _run_app(self, scope: Any, receive: Any, send: Any) -> None:
        async def measure_and_send(message: Any) -> None:
            self._response_bytes = len(message.get("body", b""))
            await send(message)

        try:
            if self.flow.write_paused:  # compute no response while the previous one is unsent
                await self.flow.drain()
            if self._is_connected:
                await self._asgi_app(scope, receive, measure_and_send)
        except asyncio.CancelledError:  # uvicorn cancels this task at the shutdown timeout
            self._abort_connection()

    def _parse_requests(self) -> None:
        while self._unparsed and not self.pipeline and not self.transport.is_closing():
            data = self._unparsed
            chunk, self._unparsed = data[:_PARSE_CHUNK_BYTES], data[_PARSE_CHUNK_BYTES:]
            self._header_bytes += len(chunk)
            try:
                self.parser.feed_data(chunk)
            except httptools.HttpParserUpgrade as upgrade:
                self._decline_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._reject_request(400, "The request is not valid HTTP/1.1.")
            if self._header_bytes > MAX_HEADER_BYTES:
                self._reject_request(431, f"The headers are limited to {MAX_HEADER_BYTES:,} bytes.")
        if not self._unparsed:
            self._unparsed = memoryview(b"")  # an empty slice still references its buffer

    def _decline_upgrade(self, remaining_data: memoryview) -> None:
        """The parser has skipped the body, so parse the request again without `Upgrade`."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._reject_request(400, "The CONNECT method is not supported.")
            return
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0].strip() != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self._unparsed = memoryview(b"\r\n".join([*lines, b"", remaining_data]))

    def _reset_read_deadline(self) -> None:
        settings = self._settings
        self._read_deadline = self.loop.time() + (
            settings.read_timeout_seconds if self._is_receiving else settings.idle_timeout_seconds
        )

    def _is_computing(self) -> bool:
        """Whether a complete request is waiting for its response."""
        return bool(self._pending_cycles) and not self._pending_cycles[0].more_body

    def _check_deadlines(self) -> None:
        self._timer = self.loop.call_later(self._check_interval, self._check_deadlines)
        now, settings = self.loop.time(), self._settings
        if not self.transport.get_write_buffer_size():
            self._write_deadline = None
        elif self._write_deadline is None:
            self._write_deadline = now + settings.write_timeout_seconds
        elif now >= self._write_deadline:
            self._abort_connection()

        if self._write_deadline is not None or self._is_computing():
            self._reset_read_deadline()  # the server is not waiting for input
        elif now >= self._read_deadline and self._is_receiving:
            timeout = settings.read_timeout_seconds
            self._reject_request(408, f"The request did not arrive within {timeout:g} seconds.")
        elif now >= self._read_deadline:
            self.transport.close()

    def _limit_unsent_bytes(self) -> None:
        """Abort the connections with the oldest unsent responses, but never this one."""
        blocked = [
            other
            for other in self.connections
            if isinstance(other, HttpConnection) and other is not self and other.flow.write_paused
        ]
        # An entire response stays in memory until its last byte is sent.
        total_bytes = self._response_bytes
        for other in sorted(blocked, key=lambda other: other._response_time, reverse=True):
            total_bytes += other._response_bytes
            if total_bytes > self._settings.max_unsent_bytes:
                other._abort_connection()

    def _reject_request(self, status: int, message: str) -> None:
        """Close the connection, with an error response unless another one is due or sent."""
        if self.transport.is_closing():
            return
        has_response = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if not (self._is_computing() or (self._is_receiving and has_response)):
            body = msgspec.json.encode({"error": message})
            headers = b"content-type: application/json\r\ncontent-length: %d\r\n" % len(body)
            self.transport.write(
                STATUS_LINE[status] + headers + b"connection: close\r\n\r\n" + body
            )
        self._cancel_requests()
        self.transport.close()

    def _abort_connection(self) -> None:
        """Close the connection and discard its unsent data, in this process and in the kernel."""
        self._cancel_requests()
        if self in self.connections:
            # OSError means that the client has already disconnected.
            with suppress(OSError), self.transport.get_extra_info("socket").dup() as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                # uvloop ignores abort() after close(), but this makes the pending write fail.
                connection.shutdown(socket.SHUT_RDWR)
            self.transport.abort()

    def _cancel_requests(self) -> None:
        """Notify every pending request of the disconnect. uvicorn notifies only the latest."""
        self._is_connected = False
        for cycle in self._pending_cycles:
            cycle.disconnected = True
            cycle.message_event.set()
