"""An open-loop HTTP load generator: requests are sent on schedule, whatever the server does.

It uses raw sockets, because it shares the server's cores.
"""

import selectors
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

_INITIAL_CONNECTION_COUNT, _MAX_CONNECTION_COUNT = 32, 512
_TIMEOUT_SECONDS = 10  # after the last scheduled time


@dataclass(slots=True)
class _Exchange:
    request_index: int
    response: bytearray = field(default_factory=bytearray)


class OpenLoopClient:
    """Like a reverse proxy, it opens another connection whenever all of its pool are busy."""

    def __init__(self, url: str) -> None:
        self.error_count = 0  # broken connections, and responses with any status but 200
        self._address = "127.0.0.1", int(url.rpartition(":")[2])
        self._selector = selectors.DefaultSelector()
        self._exchanges: dict[socket.socket, _Exchange] = {}
        self._idle = deque(self._connect() for _ in range(_INITIAL_CONNECTION_COUNT))

    def close(self) -> None:
        for connection in [*self._idle, *self._exchanges]:
            connection.close()
        self._selector.close()

    def send_requests(self, requests: Sequence[bytes], schedule: np.ndarray) -> np.ndarray:
        """Return each request's latency since its time in `schedule`, which starts at 0 seconds.

        The latency is infinite for an error or a timeout.
        """
        latencies = np.full(len(requests), np.inf)
        due_times = (schedule + time.perf_counter()).tolist()
        deadline, next_index = due_times[-1] + _TIMEOUT_SECONDS, 0
        while (now := time.perf_counter()) < deadline:
            wake_time = deadline
            while next_index < len(requests) and len(self._exchanges) < _MAX_CONNECTION_COUNT:
                if due_times[next_index] > now:
                    wake_time = due_times[next_index]
                    break
                self._send_request(next_index, requests[next_index])
                next_index += 1
            if next_index == len(requests) and not self._exchanges:
                break
            for key, _ in self._selector.select(wake_time - now):
                if (index := self._receive_response(key.data)) is not None:
                    latencies[index] = time.perf_counter() - due_times[index]
        return latencies

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(self._address)
        self._selector.register(connection, selectors.EVENT_READ, connection)
        return connection

    def _send_request(self, index: int, request: bytes) -> None:
        connection = self._idle.popleft() if self._idle else self._connect()
        self._exchanges[connection] = _Exchange(index)
        with suppress(ConnectionError):  # the next read reports it
            connection.sendall(request)

    def _receive_response(self, connection: socket.socket) -> int | None:
        """Return the request's index if this completes a response with status 200."""
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(1 << 16)
        if not data:
            if self._exchanges.pop(connection, None):
                self.error_count += 1
            else:
                self._idle.remove(connection)
            self._selector.unregister(connection)
            connection.close()
            return None
        exchange = self._exchanges[connection]
        exchange.response += data
        head, separator, body = exchange.response.partition(b"\r\n\r\n")
        if not separator or len(body) < int(head.partition(b"content-length:")[2].split()[0]):
            return None
        del self._exchanges[connection]
        self._idle.append(connection)
        if head.startswith(b"HTTP/1.1 200"):
            return exchange.request_index
        self.error_count += 1
        return None
