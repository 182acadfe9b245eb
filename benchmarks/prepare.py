"""`partrec prepare` against the same job in pandas, and its memory on a table ten times as large.

    python -m benchmarks.prepare [--gb 1] [csv] [parquet] [large]

Every figure is for an entire command, including start-up.
`large` needs 30 GB of disk for each --gb.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import (
    Measurement,
    describe_hardware,
    measure_command,
    measure_partrec,
    print_table,
)
from partrec.core.tabular.preprocessing import SPLITS

_BATCH_ROWS = 250_000
_BYTES_PER_CUSTOMER = 800
_SPLIT_ARGUMENTS = "--group-by customer --order-by time --min-rows 2 --test-rows 2".split()
_PANDAS_DIRECTORY = Path(sys.prefix, "pandas")  # which `make .venv/pandas` fills
_PANDAS_SCRIPT = """
import sys, pathlib, pandas as pd
source, out = sys.argv[1:]
if source.endswith(".csv"):
    table = pd.read_csv(source, engine="pyarrow")
else:
    table = pd.read_parquet(source)
keys = table[["customer", "time"]].sort_values("time", kind="stable")
groups = keys.groupby("customer", sort=False, dropna=False)
few = (groups["time"].transform("size") < 2).sort_index()
early = (groups.cumcount() < 2).sort_index()
for name, rows in ("train", ~few & ~early), ("test", ~few & early), ("unqualified", few):
    pathlib.Path(out, name).mkdir(parents=True)
    table[rows].to_parquet(f"{out}/{name}/part.parquet", index=False)
"""


def _generate_orders(random: np.random.Generator, first_line: int, customer_count: int) -> pa.Table:
    """Synthetic order lines, with long-tailed customers and products."""

    def sample_names(prefix: str, count: int, skew: float = 2) -> pa.Array:
        numbers = (count * random.random(_BATCH_ROWS) ** skew).astype(np.int64)
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    seconds = 1_650_000_000 + random.integers(30_000_000, size=_BATCH_ROWS)
    return pa.table(
        {
            "line": np.arange(first_line, first_line + _BATCH_ROWS),
            "customer": sample_names("customer-", customer_count),
            "time": pa.array(seconds, pa.timestamp("s")),
            "product": sample_names("JANS2N", 2_000_000, 3),
            "maker": sample_names("Maker ", 300),
            "country": sample_names("C", 60),
            "quantity": random.integers(1, 500, _BATCH_ROWS),
            "price": random.lognormal(3, 1, _BATCH_ROWS).round(2),
            "shipped": random.random(_BATCH_ROWS) < 0.9,
        }
    )


def write_table(path: Path, size_bytes: float) -> int:
    """Write rows until the file has at least `size_bytes`, and return the row count."""
    random, rows = np.random.default_rng(3), 0
    customer_count = int(size_bytes / _BYTES_PER_CUSTOMER)
    writer_class = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter
    with writer_class(path, _generate_orders(random, 0, customer_count).schema) as writer:
        while path.stat().st_size < size_bytes:
            writer.write_table(_generate_orders(random, rows, customer_count))
            rows += _BATCH_ROWS
    return rows


def _hash_splits(output_directory: Path) -> list[object]:
    query = "SELECT count(*), bit_xor(hash(line, customer)) FROM read_parquet(?)"
    return [
        duckdb.execute(query, [f"{output_directory}/{split}/*.parquet"]).fetchall()
        for split in SPLITS
    ]


def compare_with_pandas(
    directory: Path, file_format: str, gb: float, with_peer: bool
) -> Iterator[list[str]]:
    def format_row(method: str, result: Measurement, ratio: str = "") -> list[str]:
        table = f"{gb:g} GB of {file_format}, {rows:,} rows"
        return [table, method, f"{result.seconds:.1f}", ratio, f"{result.peak_gb:.2f}"]

    source, partrec_output, pandas_output = (
        directory / f"table.{file_format.lower()}",
        directory / "partrec",
        directory / "pandas",
    )
    rows = write_table(source, gb * 1e9)
    result = measure_partrec("prepare", source, partrec_output, *_SPLIT_ARGUMENTS, cwd=directory)
    if with_peer:
        peer = measure_command(
            "env",
            f"PYTHONPATH={_PANDAS_DIRECTORY}",
            sys.executable,
            "-c",
            _PANDAS_SCRIPT,
            source,
            pandas_output,
        )
        if _hash_splits(partrec_output) != _hash_splits(pandas_output):
            raise RuntimeError("The splits from pandas differ from those of partrec.")
        yield format_row("pandas", peer, "1.0")
    yield format_row("partrec", result, f"{peer.seconds / result.seconds:.1f}" if with_peer else "")
    shutil.rmtree(directory)
    directory.mkdir()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["csv", "parquet", "large"])
    parser.add_argument("--gb", type=float, default=1)
    options = parser.parse_args()
    cases = {
        "csv": ("CSV", options.gb, True),
        "parquet": ("Parquet", options.gb, True),
        "large": ("CSV", 10 * options.gb, False),
    }
    print(f"On {describe_hardware()}.\n")
    with tempfile.TemporaryDirectory() as directory:
        rows = (
            row
            for section in options.sections
            for row in compare_with_pandas(Path(directory), *cases[section])
        )
        print_table(["Table", "Method", "Seconds", "Speed-up", "Peak GB"], rows)


if __name__ == "__main__":
    main()
