"""Compares the search index with SQLite's FTS5 and DuckDB, on a sample of the real catalogue.

    python -m benchmarks.search_engines DIRECTORY --shared DIR

Each engine counts the matches and lists ten. Times are CPU times on one thread.
"""

import argparse
import json
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import print_table
from benchmarks.real_catalogue import CATALOGUE_FILE, build_workspace
from benchmarks.search_queries import sample_typos
from partrec.catalogue.search.builder import write_search_index
from partrec.catalogue.search.index import SearchIndex
from partrec.catalogue.search.part_numbers import normalize_number
from partrec.core.tabular.sql import open_duckdb
from partrec.recommender.recommender import Recommender

Search = Callable[[str], object]

_PART_COUNT, _QUERY_COUNT = 300_000, 20
_WORD_QUERIES = ["resistor", "ceramic 0603", "vishay 1206", "gold header", "kemet 50V"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shared", type=Path, required=True, help="Contains data/parts.")
    options = parser.parse_args()
    workspace = build_workspace(options.directory, options.shared, _PART_COUNT)
    parts = pq.read_table(workspace / CATALOGUE_FILE)
    numbers = [normalize_number(x).decode() for x in parts["componentNumber"].to_pylist()]
    texts = [
        " ".join([x["maker"], x["family"], x["style"], *json.loads(x["parameters"]).values()])
        for x in parts.to_pylist()
    ]
    sample = random.Random(0).sample([x for x in numbers if len(x) > 8], _QUERY_COUNT)
    typos = sample_typos(parts["componentNumber"], _QUERY_COUNT, 0)
    series = {
        "Prefix": [number[:6] for number in sample],
        "Substring": [number[3:8] for number in sample],
        "Typo": [normalize_number(text).decode() for text, _ in typos],
        "Words": _WORD_QUERIES,
    }
    rows = []
    with open_duckdb(threads="1") as connection, tempfile.TemporaryDirectory() as directory:
        recommender = Recommender.load(workspace)
        engines: dict[str, Callable[[], dict[str, Search]]] = {
            "SQLite FTS5": lambda: _build_sqlite(numbers, texts),
            "DuckDB": lambda: _build_duckdb(connection, numbers, texts),
            "Sorted arrays and bitmaps": lambda: _build_index(recommender, Path(directory), series),
        }
        for name, build_engine in engines.items():
            started = time.process_time()
            searches = build_engine()
            row = [name, f"{time.process_time() - started:.1f} s"]
            rows.append(row + [_format_median(searches.get(x), series[x]) for x in series])
    print_table(["Engine", "Build", *series], rows)


def _build_sqlite(numbers: list[str], texts: list[str]) -> dict[str, Search]:
    """FTS5 has no fuzzy match."""
    database = sqlite3.connect(":memory:")
    database.executescript(
        "CREATE VIRTUAL TABLE numbers USING fts5(text, content='', detail=none);"
        "CREATE VIRTUAL TABLE trigrams USING fts5(text, content='', tokenize=trigram);"
        "CREATE VIRTUAL TABLE words USING fts5(text, content='', detail=none);"
    )
    for table, values in {"numbers": numbers, "trigrams": numbers, "words": texts}.items():
        database.executemany(f"INSERT INTO {table} VALUES (?)", [[x] for x in values])
        database.execute(f"INSERT INTO {table}({table}) VALUES ('optimize')")

    def search_table(table: str, expression: str) -> object:
        queries = (f"count(*) FROM {table}(?)", f"rowid FROM {table}(?) LIMIT 10")
        return [database.execute(f"SELECT {query}", [expression]).fetchall() for query in queries]

    return {
        "Prefix": lambda text: search_table("numbers", f'"{text}"*'),
        "Substring": lambda text: search_table("trigrams", f'"{text}"'),
        "Words": lambda text: search_table("words", " ".join(f'"{x}"' for x in text.split())),
    }


def _build_duckdb(connection: Any, numbers: list[str], texts: list[str]) -> dict[str, Search]:
    connection.register("source", pa.table({"number": numbers, "text": texts}))
    connection.execute(
        "CREATE TABLE parts AS SELECT number, lower(text) AS text FROM source ORDER BY 1"
    )

    def search_table(condition: str, *values: str) -> object:
        query = f"SELECT count(*) OVER (), rowid FROM parts WHERE {condition} LIMIT 10"
        return connection.execute(query, values).fetchall()

    def search_words(text: str) -> object:
        words = text.lower().split()
        return search_table(" AND ".join(["contains(text, ?)"] * len(words)), *words)

    return {
        "Prefix": lambda text: search_table("number BETWEEN ? AND ?", text, text + "~"),
        "Substring": lambda text: search_table("contains(number, ?)", text),
        "Typo": lambda text: search_table(
            "abs(length(number) - length($1)) < 2 AND damerau_levenshtein(number, $1) < 2", text
        ),
        "Words": search_words,
    }


def _build_index(
    recommender: Recommender, directory: Path, names: Iterable[str]
) -> dict[str, Search]:
    catalogue = recommender.catalogue
    assert catalogue.parameters is not None
    write_search_index(directory, catalogue.store, catalogue.parameters)
    index = SearchIndex(directory, catalogue.store, catalogue.parameters)
    return dict.fromkeys(names, lambda text: list(index.match_text(text).documents[:10]))


def _format_median(search: Search | None, queries: list[str]) -> str:
    if search is None:
        return "-"
    seconds = []
    for query in queries:
        started = time.process_time()
        search(query)
        seconds.append(time.process_time() - started)
    return f"{np.median(seconds) * 1000:.2f} ms"


if __name__ == "__main__":
    main()
