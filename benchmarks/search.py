"""Search on the real catalogue: relevance, typos, latency against Tantivy, HTTP and build time.

    python -m benchmarks.search DIRECTORY --shared DIR
    python -m benchmarks.search DIRECTORY --shared DIR --parts 15000000 --events 1000000 --only http

The workspace in DIRECTORY and the peer's index are retained, and reused by the next run.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import search_queries
from benchmarks.harness import describe_hardware, get_memory_gb, print_table, start_server
from benchmarks.real_catalogue import CATALOGUE_FILE, build_workspace
from benchmarks.search_queries import BROAD_QUERIES, BomLine
from benchmarks.serving_http import encode_request, send_requests
from partrec.catalogue.search.builder import write_search_index
from partrec.recommender.recommender import Recommender

if TYPE_CHECKING:
    from benchmarks.search_peer import TantivyPeer

Row = tuple[str, str, str, str]  # measure, partrec, Tantivy, target

_RELEVANCE_TARGETS = {"passive": "0.94", "named": "0.98"}
_TYPO_COUNT, _TYPO_SEED, _TIMED_TYPO_COUNT = 2000, 15, 200
_ROUND_COUNT = 3
_FACETS = ["family", "maker", "style", "Tolerance"]


class Benchmark:
    def __init__(self, workspace: Path, shared: Path, peer_directory: Path) -> None:
        self._workspace, self._peer_directory = workspace, peer_directory
        self._catalogue_file = workspace / CATALOGUE_FILE
        self._recommender = Recommender.load(workspace)
        self._lines = search_queries.read_bom_lines(shared)
        self._parts = pq.read_table(
            self._catalogue_file, columns=["componentId", "componentNumber"]
        )
        self._typos = search_queries.sample_typos(self._parts[1], _TYPO_COUNT, _TYPO_SEED)

    @cached_property
    def _peer(self) -> "TantivyPeer | None":
        if find_spec("tantivy") is None:
            return None
        from benchmarks.search_peer import TantivyPeer

        return TantivyPeer(self._peer_directory, self._catalogue_file)

    def measure_relevance(self) -> Iterator[Row]:
        """The parser was developed with the even lines in view, so the odd ones are the test."""
        first_ids = [[self._search(line.query, "componentId")[:1] for line in self._lines]]
        if self._peer:
            first_ids.append(
                [
                    self._search_peer(line.query, line.value, "componentId")[:1]
                    for line in self._lines
                ]
            )
        ids = {line.component_id for line in self._lines}
        ids.update(part_id for results in first_ids for result in results for part_id in result)
        parts = search_queries.read_parts(self._catalogue_file, ids)

        def judge_result(line: BomLine, result: list[str]) -> bool:
            chosen = parts[line.component_id]
            return any(search_queries.is_relevant(line, chosen, parts[x]) for x in result)

        verdicts = [np.array([*map(judge_result, self._lines, results)]) for results in first_ids]
        for category, target in _RELEVANCE_TARGETS.items():
            for name, parities in {"all": (0, 1), "even": (0,), "odd": (1,)}.items():
                mask = [
                    x.category == category and x.line_number % 2 in parities for x in self._lines
                ]
                measure = f"First result relevant: `{category}`, {name} lines ({sum(mask)})"
                yield _create_row(measure, [f"{x[mask].mean():.3f}" for x in verdicts], target)

    def measure_typos(self) -> Iterator[Row]:
        hits = [[number in self._search(text, "componentNumber") for text, number in self._typos]]
        if self._peer:
            hits.append(
                [x in self._search_peer(text, text, "componentNumber") for text, x in self._typos]
            )
        texts, numbers = pa.array(text for text, _ in self._typos), self._parts["componentNumber"]
        existing = set(numbers.filter(pc.is_in(numbers, texts)).to_pylist())
        masks = {
            "A part number with one typo, in the top 10": [True] * _TYPO_COUNT,
            "The same, unless the typo is another part's number": [
                text not in existing for text, _ in self._typos
            ],
        }
        for name, mask in masks.items():
            results = [f"{np.mean(x, where=mask):.3f}" for x in hits]
            yield _create_row(f"{name} ({sum(mask):,})", results, "0.98")

    def measure_latency(self) -> Iterator[Row]:
        self._recommender.prefault_pages()
        series = {
            "BOM lines": [(line.query, line.value) for line in self._lines],
            "typos": [(text, text) for text, _ in self._typos[:_TIMED_TYPO_COUNT]],
        }
        functions: list[Callable[[str, str], object]] = [
            lambda text, _: self._recommender.predict({"query": text})
        ]
        if self._peer:
            functions.append(self._peer.search)
        for name, queries in series.items():
            latencies = [_time_calls(function, queries) for function in functions]
            results = list(map(_format_latencies, latencies))
            if self._peer:
                own, peer = np.percentile(latencies, [50, 99], axis=1).T
                results[0] += " ({:.1f} and {:.1f} times as fast)".format(*peer / own)
            yield _create_row(f"In process, {name}", results, "Twice as fast at p50 and p99")

    def measure_http(self) -> Iterator[Row]:
        texts = [line.query for line in self._lines] + BROAD_QUERIES
        texts += [text for text, _ in self._typos[:_TIMED_TYPO_COUNT]]
        plain, faceted = "p50 2 ms, p99 15 ms", "p99 50 ms"
        in_stock = {"filter": {"stock": {"min": 1}}}
        series: list[tuple[str, list[str], dict[str, Any], str]] = [
            ("all queries", texts, {}, plain),
            ("all queries, four facets", texts, {"facets": _FACETS}, faceted),
            ("broad queries", BROAD_QUERIES, {}, "p99 15 ms"),
            ("broad queries, four facets", BROAD_QUERIES, {"facets": _FACETS}, faceted),
            ("all queries, in stock", texts, in_stock, "-"),
            ("all queries, sorted by stock", texts, {"sort": "-stock"}, "-"),
        ]
        if bundle := self._recommender.bundle:
            history = bundle.items.ids.strings.take(bundle.popularity.rows[:3].tolist())
            series.append(("all queries, with a history", texts, {"history": history}, plain))
        with start_server(self._workspace) as (url, _):
            for name, queries, fields, target in series:
                requests = [encode_request({"query": text, **fields}) for text in queries]
                latencies, _ = send_requests(url, requests * _ROUND_COUNT, 1)
                measure = f"HTTP, {len(self._parts):,} parts, {name}"
                yield _create_row(measure, [_format_latencies(latencies)], target)

    def measure_build(self) -> Iterator[Row]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            seconds, peak_gb, size_gb = executor.submit(_build_index, self._workspace).result()
        results = [f"{seconds:.0f} CPU s, {peak_gb:.1f} GB; {size_gb:.2f} GB on disk"]
        if self._peer:
            results.append(f"{self._peer.build_cpu_seconds:.0f} CPU s")
        yield _create_row("Building the index", results, "Half of Tantivy's CPU time; 6 GB")

    def _search(self, text: str, column: str) -> list[str]:
        return [getattr(x, column) for x in self._recommender.predict({"query": text}).components]

    def _search_peer(self, text: str, part_number: str, column: str) -> list[str]:
        assert self._peer is not None
        return [self._parts[column][x].as_py() for x in self._peer.search(text, part_number)]


def _build_index(workspace: Path) -> tuple[float, float, float]:
    """CPU seconds, peak resident GB and size in GB. The item store and parameters exist already."""
    catalogue = Recommender.load(workspace).catalogue
    assert catalogue.parameters is not None
    with tempfile.TemporaryDirectory() as directory:
        started = time.process_time()
        write_search_index(Path(directory), catalogue.store, catalogue.parameters)
        seconds = time.process_time() - started
        size = sum(path.stat().st_size for path in Path(directory).iterdir())
    return seconds, get_memory_gb("VmHWM"), size / 1e9


def _time_calls(
    function: Callable[[str, str], object], queries: list[tuple[str, str]]
) -> list[float]:
    """Seconds for each call, after one round that warms the caches."""
    latencies = []
    for query in queries * (_ROUND_COUNT + 1):
        started = time.perf_counter()
        function(*query)
        latencies.append(time.perf_counter() - started)
    return latencies[len(queries) :]


def _format_latencies(seconds: Sequence[float]) -> str:
    return "p50 {:.2f} ms, p99 {:.2f} ms".format(*np.percentile(seconds, [50, 99]) * 1000)


def _create_row(measure: str, results: list[str], target: str) -> Row:
    return measure, results[0], results[1] if len(results) > 1 else "-", target


def main() -> None:
    sections = ["relevance", "typos", "latency", "http", "build"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shared", type=Path, required=True, help="Contains data/parts.")
    parser.add_argument("--parts", type=int, help="Default: the 6.5 million of the catalogue.")
    parser.add_argument("--events", type=int, default=0, help="Synthetic views to train on.")
    parser.add_argument("--peer-index", type=Path, help="Default: DIRECTORY/tantivy.")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    options = parser.parse_args()
    workspace = build_workspace(options.directory, options.shared, options.parts, options.events)
    benchmark = Benchmark(workspace, options.shared, options.peer_index or workspace / "tantivy")
    print(f"On {describe_hardware()}. Tantivy is measured if it is installed.\n")
    rows = (row for name in options.only for row in getattr(benchmark, f"measure_{name}")())
    print_table(["Measure", "partrec", "Tantivy", "Target"], rows)


if __name__ == "__main__":
    main()
