"""The quality, coverage and speed of `similar_to` on the real catalogue.

    python -m benchmarks.alternatives DIRECTORY --shared DIR [--parts N] [--events N]
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.alternatives_quality import (
    Catalogue,
    Row,
    measure_coverage,
    measure_quality,
    measure_small_catalogues,
)
from benchmarks.alternatives_speed import measure_http, measure_peer
from benchmarks.harness import describe_hardware, print_table
from benchmarks.real_catalogue import CATALOGUE_FILE, build_workspace
from partrec.recommender.recommender import Recommender

_MEASURES = ("quality", "small", "peer", "http")
_QUALITY_PART_COUNT, _COVERAGE_PART_COUNT = 1500, 20_000
_PEER_PART_COUNT, _REQUEST_COUNT = 60, 3000


def measure_targets(workspace: Path, shared: Path, measures: list[str]) -> Iterator[Row]:
    if "quality" in measures or "peer" in measures:
        yield from _measure_in_process(workspace, measures)
    if "small" in measures:
        yield from measure_small_catalogues(shared)
    if "http" in measures:
        ids = pq.read_table(workspace / CATALOGUE_FILE, columns=["componentId"])[0]
        sample = ids.take(random.Random(0).sample(range(len(ids)), _REQUEST_COUNT))
        yield from measure_http(workspace, sample.to_pylist())


def _measure_in_process(workspace: Path, measures: list[str]) -> Iterator[Row]:
    recommender = Recommender.load(workspace)
    recommender.prefault_pages()
    columns = ["componentId", "family", "style", "parameters"]
    catalogue = Catalogue(pq.read_table(workspace / CATALOGUE_FILE, columns=columns))
    if "quality" in measures:
        groups = {"unviewed parts": catalogue.sample_ids(_QUALITY_PART_COUNT)}
        if bundle := recommender.bundle:
            viewed_ids = bundle.items.ids.strings.to_arrow().take(bundle.viewed_rows)
            groups["unviewed parts"] = sorted(
                {*groups["unviewed parts"]} - {*viewed_ids.to_pylist()}
            )
            groups["viewed parts"] = catalogue.sample_ids(_QUALITY_PART_COUNT, viewed_ids)
        yield from measure_quality(recommender, catalogue, groups)
        yield from measure_coverage(recommender, catalogue.sample_ids(_COVERAGE_PART_COUNT))
    if "peer" in measures:
        parts = catalogue.get_parts(catalogue.sample_ids(_PEER_PART_COUNT))
        del catalogue
        yield from measure_peer(workspace, recommender, parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="The workspace to build or reuse.")
    parser.add_argument("--shared", type=Path, required=True, help="Contains data/parts/.")
    parser.add_argument("--parts", type=int, help="Default: the 6.5 million of the catalogue.")
    parser.add_argument("--events", type=int, default=200_000, help="Synthetic views to train on.")
    parser.add_argument("--only", nargs="+", choices=_MEASURES, default=_MEASURES)
    options = parser.parse_args()
    build_workspace(options.directory, options.shared, options.parts, options.events)
    print(f"{describe_hardware()}\n")
    rows = measure_targets(options.directory, options.shared, options.only)
    print_table(["Measure", "Result", "Target"], rows)
