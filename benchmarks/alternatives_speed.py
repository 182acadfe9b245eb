"""The latency of `similar_to`: over HTTP, and against the same rules as one DuckDB query."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from duckdb import DuckDBPyConnection

from benchmarks.alternatives_judge import PREFIXES, RULES, Part, find_rule, parse_numbers
from benchmarks.alternatives_quality import Row
from benchmarks.harness import get_memory_gb, start_server
from benchmarks.real_catalogue import CATALOGUE_FILE
from benchmarks.serving_http import encode_request, send_requests
from partrec.core.tabular.sql import build_parquet_scan, open_duckdb, quote_literal
from partrec.recommender.recommender import Recommender

_PEER_PARAMETER_COUNT = 3  # the value and two ratings: fewer than partrec compares
_REQUEST_VARIANTS = {
    "": {},
    ", in stock": {"filter": {"stock": {"min": 1}}},
    ", one part per maker": {"max_per": {"maker": 1}},
}


def measure_http(workspace: Path, ids: list[str]) -> Iterator[Row]:
    with start_server(workspace) as (url, server):
        for name, fields in _REQUEST_VARIANTS.items():
            requests = [encode_request({"similar_to": part_id} | fields) for part_id in ids]
            p50, p99 = np.percentile(send_requests(url, requests, 1)[0], [50, 99]) * 1000
            target = "" if fields else "p50 1.5 ms, p99 10 ms"
            yield f"HTTP, one client{name}", f"p50 {p50:.2f} ms, p99 {p99:.2f} ms", target
        yield "Server memory", f"{get_memory_gb('VmRSS', server.pid):.2f} GB", "5 GB"


def measure_peer(
    workspace: Path, recommender: Recommender, parts: dict[str, Part]
) -> Iterator[Row]:
    """DuckDB has the catalogue in memory: as it is, and with the values parsed beforehand."""
    partrec_median = _measure_median(
        [partial(recommender.predict, {"similar_to": i}) for i in parts]
    )
    with open_duckdb() as connection:
        _load_tables(connection, workspace / CATALOGUE_FILE)
        for table, name, target in (
            ("parts", "the table", "20 times"),
            ("parsed_parts", "a table of parsed values", ""),
        ):
            queries = [_build_query(table, part_id, part) for part_id, part in parts.items()]
            median = _measure_median([partial(_fetch_rows, connection, sql) for sql in queries])
            result = (
                f"{median / partrec_median:.1f} times ({partrec_median:.2f} and {median:.1f} ms)"
            )
            yield f"Speed against one DuckDB query on {name}", result, target


def _measure_median(calls: list[Callable[[], object]]) -> float:
    milliseconds = []
    for call in calls:
        started = time.perf_counter()
        call()
        milliseconds.append((time.perf_counter() - started) * 1000)
    return float(np.median(milliseconds))


def _fetch_rows(connection: DuckDBPyConnection, sql: str) -> list:
    return connection.execute(sql).fetchall()


def _load_tables(connection: DuckDBPyConnection, path: Path) -> None:
    scales = " ".join(f"WHEN '{prefix}' THEN {scale}" for prefix, scale in PREFIXES.items())
    connection.execute(
        rf"""
        CREATE MACRO parse_number(text) AS
            TRY_CAST(regexp_extract(text, '[\d.]+') AS DOUBLE)
            * CASE regexp_extract(text, '^[^\d]*[\d.]+(\w)[FHVAWΩs]', 1) {scales} ELSE 1 END;
        CREATE TABLE parts AS
            SELECT componentId, family, style, parameters FROM {build_parquet_scan([str(path)])};
        """
    )
    families = [row[0] for row in _fetch_rows(connection, "SELECT DISTINCT family FROM parts")]
    selects = []
    for rule in RULES.values():
        members = [f for f in families if rule.items() <= (find_rule(f) or {}).items()]
        columns = ", ".join(
            f"{_extract_number(name)} AS value_{index}"
            for index, name in enumerate([*rule][:_PEER_PARAMETER_COUNT])
        )
        condition = f"family IN ({', '.join(map(quote_literal, members)) or 'NULL'})"
        selects.append(f"SELECT componentId, family, style, {columns} FROM parts WHERE {condition}")
    connection.execute(f"CREATE TABLE parsed_parts AS {' UNION ALL '.join(selects)}")


def _extract_number(name: str) -> str:
    pattern = quote_literal(rf'"\Q{name}\E": ?"([^"]*)"')
    return f"parse_number(regexp_extract(parameters, {pattern}, 1))"


def _build_query(table: str, part_id: str, part: Part) -> str:
    conditions = [f"componentId != {quote_literal(part_id)}"]
    conditions += [f"family = {quote_literal(part.family)}", f"style = {quote_literal(part.style)}"]
    differences = ["0"]
    rule = [*(find_rule(part.family) or {}).items()][:_PEER_PARAMETER_COUNT]
    for index, (name, comparison) in enumerate(rule):
        if numbers := parse_numbers(part.get_value(name) or ""):
            column = _extract_number(name) if table == "parts" else f"value_{index}"
            conditions.append(f"{column} {comparison} {abs(numbers[0]):e}")
            differences.append(f"({column} != {abs(numbers[0]):e})::INT")
    return (
        f"SELECT componentId, {' + '.join(differences)} AS difference_count FROM {table} "
        f"WHERE {' AND '.join(conditions)} ORDER BY difference_count LIMIT 10"
    )
