"""Latency, throughput, start-up and memory of `partrec serve`, over loopback."""

import itertools
import json
import selectors
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import get_memory_gb, list_process_tree, print_table, start_server
from benchmarks.serving_workload import SELECTIVITIES, Workload

_DISTINCT_REQUEST_COUNT, _ROUND_COUNT = 100_000, 10
_CONNECTION_COUNT = 32
_LATENCY_TARGETS = {"unfiltered": "p50 1.2 ms, p99 3 ms", "200 candidates": "p50 2 ms"}
_TIMEOUT_SECONDS = 180  # for any one series of requests


def report_http(workspace: Path) -> None:
    workload = Workload(workspace)
    series = {"unfiltered": [{"history": history} for history in workload.sample_histories(3000)]}
    for selectivity in SELECTIVITIES:
        pairs = zip(
            workload.sample_histories(1000), itertools.cycle(workload.sample_filters(selectivity))
        )
        series[f"filter passes {selectivity:.2%}"] = [{"history": h, "filter": f} for h, f in pairs]
    ids = itertools.cycle(workload.sample_ids(60_000))
    series["200 candidates"] = [
        {"history": history, "candidates": list(itertools.islice(ids, 200))}
        for history in workload.sample_histories(300)
    ]
    # An older view of a part from anywhere in the catalogue makes each request distinct.
    prefixed_histories = zip(
        itertools.cycle(workload.sample_ids(_DISTINCT_REQUEST_COUNT)),
        workload.sample_histories(_DISTINCT_REQUEST_COUNT),
    )
    distinct_requests = [
        encode_request({"history": [part, *history]}) for part, history in prefixed_histories
    ]
    del workload  # so that the server's PSS includes all of the mapped files
    print("\nOver HTTP, with the load generator on the same cores:\n")
    print_table(
        ["Measure", "Result", "Target"], _measure_server(workspace, series, distinct_requests)
    )


def _measure_server(
    workspace: Path, series: dict[str, list[dict[str, Any]]], distinct_requests: list[bytes]
) -> Iterator[tuple[str, str, str]]:
    started = time.perf_counter()
    with start_server(workspace) as (url, server):
        yield "Start to healthy", f"{time.perf_counter() - started:.1f} s", "5 s"
        for name, instances in series.items():
            latencies = send_requests(url, [*map(encode_request, instances)], 1)[0]
            p50, p99 = np.percentile(latencies, [50, 99]) * 1000
            target = _LATENCY_TARGETS.get(name, "p99 20 ms")
            yield f"One client, {name}", f"p50 {p50:.2f} ms, p99 {p99:.2f} ms", target
        resident_gb, elapsed = [get_memory_gb("VmRSS", server.pid)], 0.0
        for round_index in range(_ROUND_COUNT):
            elapsed += send_requests(
                url, distinct_requests[round_index::_ROUND_COUNT], _CONNECTION_COUNT
            )[1]
            resident_gb.append(get_memory_gb("VmRSS", server.pid))
        before, during, after = resident_gb[0], resident_gb[_ROUND_COUNT // 2], resident_gb[-1]
        sizes = f"{before:.3f}, {during:.3f} and {after:.3f} GB"
        name = f"Resident before, during and after {_DISTINCT_REQUEST_COUNT:,} distinct requests"
        yield name, sizes, "4 GB, flat"
        target = "2,000 at 100,000 parts"
        yield "Requests a second, one worker", f"{_DISTINCT_REQUEST_COUNT / elapsed:,.0f}", target
    with start_server(workspace, "--workers", 2) as (url, server):
        latencies, elapsed = send_requests(url, distinct_requests[:20_000], _CONNECTION_COUNT)
        yield "Requests a second, two workers", f"{len(latencies) / elapsed:,.0f}", target
        total_pss = sum(
            get_memory_gb("Pss", pid, "smaps_rollup") for pid in list_process_tree(server.pid)
        )
        yield "Memory of two workers together (PSS)", f"{total_pss:.3f} GB", "4 GB"


def encode_request(instance: dict[str, Any]) -> bytes:
    body = json.dumps({"instances": [instance]}).encode()
    head = "POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


def send_requests(
    url: str, requests: Sequence[bytes], connection_count: int
) -> tuple[list[float], float]:
    """Each request's latency and the total time, in seconds. Raises on any status but 200.

    Uses raw sockets, because an HTTP library would use more CPU than the server.
    """
    request_queue, latencies = iter(requests), []
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        pending: dict[socket.socket, tuple[float, bytearray]] = {}

        def send_next(connection: socket.socket) -> None:
            if request := next(request_queue, None):
                pending[connection] = time.perf_counter(), bytearray()
                connection.sendall(request)

        started = time.perf_counter()
        for _ in range(connection_count):
            address = ("127.0.0.1", int(url.rpartition(":")[2]))
            connection = stack.enter_context(socket.create_connection(address))
            selector.register(connection, selectors.EVENT_READ, connection)
            send_next(connection)
        while pending:
            if time.perf_counter() - started > _TIMEOUT_SECONDS:
                raise RuntimeError(
                    f"Only {len(latencies):,} responses arrived in {_TIMEOUT_SECONDS} s."
                )
            for key, _ in selector.select(1):
                sent_at, response = pending[key.data]
                response += key.data.recv(1 << 16)
                if _is_complete(response):
                    latencies.append(time.perf_counter() - sent_at)
                    del pending[key.data]
                    send_next(key.data)
        return latencies, time.perf_counter() - started


def _is_complete(response: bytearray) -> bool:
    head, separator, body = response.partition(b"\r\n\r\n")
    if not response.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"Expected HTTP 200, got {bytes(response[:300])!r}")
    return bool(separator) and len(body) == int(head.partition(b"content-length:")[2].split()[0])
