"""Times `partrec bom` on the real catalogue, and counts its wrong matches.

    python -m benchmarks.bom DIRECTORY --shared DIR [--parts N]

DIRECTORY holds the workspace of benchmarks.real_catalogue, which is built if it is absent.
"""

import argparse
import csv
import random
import statistics
import string
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from benchmarks.harness import describe_hardware, measure_partrec, print_table
from benchmarks.real_catalogue import CATALOGUE_FILE, build_workspace
from benchmarks.search_queries import QUERIES_PATH

LINE_COUNT = 1000
TARGET_SECONDS = 3
_REPETITIONS = 3
_HEADERS = ("Value", "Footprint", "LCSC Part #", "Manufacturer Part Number", "Manufacturer")


class Line(NamedTuple):
    cells: tuple[str, ...]  # as in _HEADERS
    expected_id: str | None  # None if no part is right


def create_bills(workspace: Path, shared: Path) -> dict[str, list[Line]]:
    rng = random.Random(0)
    table = pq.read_table(
        workspace / CATALOGUE_FILE, columns=["componentId", "componentNumber", "maker"]
    )
    parts = table.take(rng.sample(range(len(table)), LINE_COUNT)).to_pydict().values()
    by_id, by_number, with_typo = [], [], []
    for part_id, number, maker in zip(*parts, strict=True):
        by_id.append(Line(("", "", part_id, "", ""), part_id))
        by_number.append(Line(("", "", "", number, maker or ""), part_id))
        index = rng.randrange(len(number) + 1)
        typo = number[:index] + rng.choice(string.ascii_uppercase) + number[index:]
        with_typo.append(Line(("", "", "", typo, maker or ""), None))
    with (shared / QUERIES_PATH).open(encoding="utf-8") as file:
        as_typed = [
            Line((row["value"], row["footprint"], "", "", ""), row["componentId"])
            for row in csv.DictReader(file)
        ]
    return {
        "Ids": by_id,
        "Part numbers and makers": by_number,
        "Part numbers with an inserted letter": with_typo,
        f"{len(as_typed)} real values and footprints, then numbers": (as_typed + by_number)[
            :LINE_COUNT
        ],
    }


def measure_bill(workspace: Path, name: str, lines: list[Line]) -> Iterator[object]:
    """Yield the cells of the bill's row in the printed table."""
    yield name
    with tempfile.TemporaryDirectory() as temp_directory:
        bill = Path(temp_directory, "bill.csv")
        with bill.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([_HEADERS, *(line.cells for line in lines)])
        for extension in ("csv", "xlsx"):
            arguments = "bom", bill, "--out", bill.with_name(f"out.{extension}")
            runs = [measure_partrec(*arguments, cwd=workspace) for _ in range(_REPETITIONS)]
            yield f"{statistics.median(run.seconds for run in runs):.2f}"
        with bill.with_name("out.csv").open(encoding="utf-8-sig", newline="") as file:
            results = list(csv.DictReader(file))
    yield TARGET_SECONDS
    statuses = Counter(result["Match status"] for result in results)
    yield from (statuses[status] for status in ("matched", "ambiguous", "unmatched"))
    yield sum(
        result["Matched id"] not in ("", line.expected_id)
        for line, result in zip(lines, results, strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shared", type=Path, required=True, help=f"Contains {QUERIES_PATH}.")
    parser.add_argument("--parts", type=int, help="Default: the 6.5 million of the catalogue.")
    options = parser.parse_args()
    workspace = build_workspace(options.directory.resolve(), options.shared, options.parts)
    bills = create_bills(workspace, options.shared)
    print(f"{LINE_COUNT:,} lines, median of {_REPETITIONS} commands; {describe_hardware()}\n")
    headers = "Lines", "CSV, s", "xlsx, s", "Target, s", "Matched", "Ambiguous", "Unmatched"
    print_table(
        [*headers, "Matched, but not the expected id"],
        (list(measure_bill(workspace, name, lines)) for name, lines in bills.items()),
    )


if __name__ == "__main__":
    main()
