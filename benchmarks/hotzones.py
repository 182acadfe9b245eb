"""`partrec hotzones` on a million points at 50,000 locations, against a scikit-learn baseline.

    python -m benchmarks.hotzones [--points N] [--places N] [--no-peer]

Times cover the entire process, starting from a CSV file. partrec also builds polygons, assigns
5,000 sites and writes its files; the baseline only labels locations. The baseline receives each
location once with its weight, as scikit-learn's manual advises, and is limited to 4 GB.
"""

import argparse
import json
import resource
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import describe_hardware, measure_command, measure_partrec, print_table

DISTANCE_KM = 25
SITE_COUNT = 5_000
BASELINE_MAX_BYTES = 4 * 10**9
# The number of towns, and the standard deviation of their locations in degrees.
DISTRIBUTIONS = {"400 towns": (400, 0.25), "one city": (1, 0.12), "even": (50_000, 0.0)}
MIN_WEIGHTS = {"nearest": 600, "dbscan": 600, "monthly": 50}


def write_tables(directory: Path, distribution: str, point_count: int, location_count: int) -> None:
    rng = np.random.default_rng(0)
    town_count, std_degrees = DISTRIBUTIONS[distribution]
    centres = rng.uniform((25, -125), (49, -67), (town_count, 2))
    locations = centres[np.arange(location_count) % town_count] + rng.normal(
        0, std_degrees, (location_count, 2)
    )
    rows = locations.round(5)[rng.permutation(point_count) % location_count]
    columns = {
        "latitude": rows[:, 0],
        "longitude": rows[:, 1],
        "date": np.datetime64("2022-01-01") + rng.integers(0, 365, point_count),
        "orders": rng.integers(1, 4, point_count),
    }
    pyarrow.csv.write_csv(pa.table(columns), directory / "points.csv")
    sites = rng.uniform((25, -125), (49, -67), (SITE_COUNT, 2)).round(5)
    pyarrow.csv.write_csv(
        pa.table({"lat": sites[:, 0], "lon": sites[:, 1]}), directory / "sites.csv"
    )


def run_baseline(file: Path, method: str) -> str:
    """Return the number of zones that scikit-learn's DBSCAN finds with the haversine metric."""
    import pyarrow.compute as pc
    from sklearn.cluster import DBSCAN

    table = pyarrow.csv.read_csv(file)
    month = pc.month(table["date"]) if method == "monthly" else pa.repeat(0, len(table))
    groups = table.append_column("month", month).group_by(["month", "latitude", "longitude"])
    locations = groups.aggregate([("orders", "sum")])
    resource.setrlimit(resource.RLIMIT_DATA, (BASELINE_MAX_BYTES, BASELINE_MAX_BYTES))
    zone_count, min_weight = 0, MIN_WEIGHTS[method]
    for month_number in pc.unique(locations["month"]):
        selected = locations.filter(pc.equal(locations["month"], month_number))
        radians = np.radians(np.column_stack([selected["latitude"], selected["longitude"]]))
        weight = selected["orders_sum"].to_numpy()
        model = DBSCAN(
            DISTANCE_KM / 6371.0088,
            min_samples=1 if method == "nearest" else min_weight,
            metric="haversine",
            algorithm="ball_tree",
        )
        labels = model.fit_predict(radians, sample_weight=weight)
        zone_count += (
            (np.bincount(labels, weight) >= min_weight).sum()
            if method == "nearest"
            else labels.max() + 1
        )
    return str(zone_count)


def measure_method(directory: Path, method: str, *, with_baseline: bool) -> Iterator[object]:
    measurement = measure_partrec(
        *("hotzones", "points.csv", "--sites", "sites.csv", "--weight", "orders", "--json"),
        *("--method", method, "--distance-km", DISTANCE_KM, "--min-weight", MIN_WEIGHTS[method]),
        cwd=directory,
    )
    yield from (
        f"{json.loads(measurement.output)['zones']:,}",
        f"{measurement.seconds:.1f} s",
        f"{measurement.peak_gb:.2f} GB",
    )
    if not with_baseline:
        return
    try:
        baseline = measure_command(
            sys.executable, "-m", __spec__.name, "--peer", directory / "points.csv", method
        )
    except RuntimeError as error:
        if "MemoryError" not in str(error):
            raise
        yield from ("", "", f"over {BASELINE_MAX_BYTES / 1e9:.0f} GB")
    else:
        yield from (
            f"{int(baseline.output):,}",
            f"{baseline.seconds:.1f} s",
            f"{baseline.peak_gb:.2f} GB",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--places", type=int, default=50_000)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(run_baseline(Path(arguments.peer[0]), arguments.peer[1]))
        return

    def iter_rows() -> Iterator[list[object]]:
        for distribution in DISTRIBUTIONS:
            with tempfile.TemporaryDirectory() as temp_name:
                directory = Path(temp_name)
                write_tables(directory, distribution, arguments.points, arguments.places)
                for method in MIN_WEIGHTS:
                    yield [
                        distribution,
                        method,
                        *measure_method(directory, method, with_baseline=not arguments.no_peer),
                    ]

    print(f"{arguments.points:,} points at {arguments.places:,} locations; {describe_hardware()}\n")
    headers = ["Distribution", "Method", "Zones", "Time", "Memory"]
    baseline_headers = [] if arguments.no_peer else ["scikit-learn: zones", "time", "memory"]
    print_table([*headers, *baseline_headers], iter_rows())


if __name__ == "__main__":
    main()
