"""Quality on public data through `partrec run` and the HTTP endpoint, beside targets and peers."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.harness import get_latest_run_steps, measure_partrec, print_table, start_server
from benchmarks.public import (
    AMAZON,
    BEAUTY_WITHOUT_ATTRIBUTES,
    DATASET_NAMES,
    SRGNN,
    BenchmarkExample,
    PublicData,
    create_argument_parser,
)
from benchmarks.ranking import K, RankingResult

NDCG_TARGETS = {
    "beauty": 0.070,
    "sports": 0.045,
    BEAUTY_WITHOUT_ATTRIBUTES: 0.0614,
    "diginetica": 0.184,
}
SESSION_K, PRECISION_TARGET, MRR_TARGET = 20, 57, 20.5
SORTED_LIST_LENGTH, SORTING_CASE_COUNT, SORTING_TARGET = 100, 3_000, 1.5
_INSTANCES_PER_REQUEST = 50

TableRows = Iterator[Sequence[object]]


def request_scores(url: str, instances: Sequence[dict[str, Any]]) -> Iterator[dict[str, float]]:
    """Yield each instance's scores by id, in the order of the response."""
    with httpx.Client(trust_env=False, timeout=120) as client:
        for start in range(0, len(instances), _INSTANCES_PER_REQUEST):
            batch = instances[start : start + _INSTANCES_PER_REQUEST]
            response = client.post(f"{url}/predict", json={"instances": batch})
            response.raise_for_status()
            for prediction in response.json()["predictions"]:
                yield {part["componentId"]: part["score"] for part in prediction["components"]}


def rank_examples(
    url: str, examples: Sequence[BenchmarkExample], k: int = K, **fields: object
) -> RankingResult:
    """Tied items rank above the target. Item k + 1 reveals a tie at rank k."""
    instances = [{"history": example.history, "k": k + 1, **fields} for example in examples]
    ranks = [
        sum(score >= scores[example.target] for score in scores.values())
        if example.target in scores
        else k + 1
        for example, scores in zip(examples, request_scores(url, instances), strict=True)
    ]
    return RankingResult(np.array(ranks))


def measure_sessions(url: str, dataset: PublicData) -> TableRows:
    ranks = rank_examples(url, dataset.examples, SESSION_K, include_viewed=True).ranks
    hits = 100 * (ranks <= SESSION_K)
    for name, values, target in ("P", hits, PRECISION_TARGET), ("MRR", hits / ranks, MRR_TARGET):
        figure = f"{values.mean():.2f} ± {values.std() / len(values) ** 0.5:.2f}"
        yield f"{name}@{SESSION_K} with include_viewed", figure, target


def measure_sorting(url: str, dataset: PublicData) -> TableRows:
    """The target among random parts of its family, where that has enough, in a random order."""
    ids, families = (dataset.catalogue[name].to_pylist() for name in ("componentId", "family"))
    family_by_id, members = dict(zip(ids, families, strict=True)), defaultdict(list)
    for item_id, family in family_by_id.items():
        if family is not None:
            members[family].append(item_id)
    rng = np.random.default_rng(0)
    examples = [
        example
        for example in dataset.examples
        if len(members[family_by_id[example.target]]) >= SORTED_LIST_LENGTH
    ]
    examples = [examples[i] for i in rng.permutation(len(examples))[:SORTING_CASE_COUNT]]
    lists = []
    for example in examples:
        others = [item for item in members[family_by_id[example.target]] if item != example.target]
        sample = rng.choice(others, SORTED_LIST_LENGTH - 1, replace=False)
        lists.append(rng.permutation([example.target, *sample]).tolist())

    def compute_ndcg(with_history: bool) -> float:
        instances = [
            {"candidates": candidates, "history": example.history if with_history else []}
            for example, candidates in zip(examples, lists, strict=True)
        ]
        responses = zip(examples, request_scores(url, instances), strict=True)
        ranks = [list(scores).index(example.target) + 1 for example, scores in responses]
        return RankingResult(np.array(ranks)).ndcg

    ndcg, popularity_ndcg = compute_ndcg(True), compute_ndcg(False)
    figure = f"{ndcg:.4f} ÷ {popularity_ndcg:.4f} = {ndcg / popularity_ndcg:.2f}"
    yield "Sorting `candidates`: NDCG@10 ÷ popularity's", figure, SORTING_TARGET


def measure_pipeline(dataset: PublicData) -> TableRows:
    with tempfile.TemporaryDirectory() as directory:
        workspace = Path(directory)
        dataset.write_workspace(workspace)
        measure_partrec("run", cwd=workspace)
        with start_server(workspace) as (url, _):
            if dataset.name == SRGNN:
                yield from measure_sessions(url, dataset)
            else:
                result = rank_examples(url, dataset.examples)
                yield "NDCG@10", _format_ndcg(result), NDCG_TARGETS[dataset.name]
            if dataset.name == "beauty":
                yield from measure_sorting(url, dataset)
        yield "Trainer, s", f"{get_latest_run_steps(workspace)['trainer']['seconds']:.0f}", ""


def measure_peers(dataset: PublicData) -> TableRows:
    from benchmarks.peers import TUNED_COVIEW_POWER, Peers  # needs `make peers`

    peers = Peers(dataset.sequences, dataset.examples)
    results = {
        "Popularity": peers.evaluate_popularity(),
        "Normalized co-views": peers.evaluate_coviews(),
        "The same, its normalization tuned": peers.evaluate_coviews(TUNED_COVIEW_POWER),
    }
    if dataset.name in AMAZON:  # these two score only users in the training data
        als, tutorial = peers.train_als(), peers.train_tutorial()
        results[f"implicit ALS, {als.passes} iterations"] = als.result
        results[f"TFRS tutorial, {tutorial.passes} epochs"] = tutorial.result
    for name, result in results.items():
        yield f"{name}: NDCG@10", _format_ndcg(result), ""


def iterate_rows(dataset: PublicData, with_peers: bool) -> TableRows:
    yield from ((dataset.name, *row) for row in measure_pipeline(dataset))
    if with_peers and dataset.name not in (BEAUTY_WITHOUT_ATTRIBUTES, SRGNN):
        yield from ((dataset.name, *row) for row in measure_peers(dataset))


def _format_ndcg(result: RankingResult) -> str:
    return f"{result.ndcg:.4f} ± {result.standard_error:.4f}"


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--data", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--validation", action="store_true", help="for choosing settings")
    arguments = parser.parse_args()
    datasets = (PublicData(name, arguments.shared, arguments.validation) for name in arguments.data)
    print_table(
        ("Data", "Measure", "Figure ± standard error", "Target"),
        (row for dataset in datasets for row in iterate_rows(dataset, not arguments.no_peers)),
    )


if __name__ == "__main__":
    main()
