"""Training speed: against the peers, by catalogue size, in warm starts, and with a crawler."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.harness import (
    describe_hardware,
    get_latest_run_steps,
    measure_partrec,
    print_table,
    start_server,
)
from benchmarks.public import PublicData, create_argument_parser
from benchmarks.quality import rank_examples
from benchmarks.trials import Trial
from partrec.core.examples import Histories
from partrec.recommender.model.embeddings import ModelWeights
from partrec.recommender.model.features import FEATURE_SPECS, FeatureVocabulary
from partrec.trainer.batches import BatchSampler, EmbeddingIndices
from partrec.trainer.dataset import Dataset
from partrec.trainer.interactions import Interactions
from partrec.trainer.model import Factorization
from partrec.trainer.settings import TrainingSettings
from partrec.trainer.training import train_model
from partrec.trainer.weights import EmbeddingVocabularies, initialize_weights

STEP_BUDGETS = (25, 50, 75, 100, 150, 200, 300, 400, 600, 1_000, 2_000)
CATALOGUE_SIZES = (100_000, 1_000_000, 5_000_000)
WARM_DAYS = 7
CRAWLER_VIEWS = 100_000
RANKER_COST_TARGET = 1.3

TableRows = Iterator[Sequence[object]]
prepare_trial = cache(Trial.prepare)


def time_training(dataset: Dataset, **settings: int) -> tuple[ModelWeights, float]:
    """The first stage. The seconds include tracing, validation and the final fine-tuning."""
    start_time = time.perf_counter()
    return (
        train_model(dataset, TrainingSettings(ranker=False, **settings)).final,
        time.perf_counter() - start_time,
    )


def compare_with_peers(public: PublicData) -> TableRows:
    """The shortest training run whose embeddings, without co-views, match a peer's best NDCG."""
    from benchmarks.peers import Peers  # needs `make peers`

    trial, examples = prepare_trial(public), public.examples
    peers = Peers(public.sequences, examples)
    budgets, ndcg = iter(STEP_BUDGETS), 0.0
    checkpoints = {"TFRS tutorial": peers.train_tutorial(), "implicit ALS": peers.train_als()}
    for name, checkpoint in sorted(checkpoints.items(), key=lambda item: item[1].result.ndcg):
        while ndcg < checkpoint.result.ndcg:
            weights, seconds = time_training(trial.dataset, max_steps=next(budgets))
            ndcg = trial.evaluate(weights, examples, with_coviews=False).ndcg
        peer_columns = f"{checkpoint.result.ndcg:.4f}", f"{checkpoint.seconds:.1f}"
        speedup = checkpoint.seconds / seconds
        yield name, *peer_columns, f"{ndcg:.4f}", f"{seconds:.1f}", f"{speedup:.1f}"


def time_step(item_count: int, step_count: int = 300) -> float:
    """Seconds to build and train on a batch. Items are uniform, the worst case for caches."""
    rng, settings = np.random.default_rng(0), TrainingSettings()
    item_indices = rng.permutation(np.arange(2 * item_count, dtype=np.int32) // 2)
    positions = np.arange(len(item_indices), dtype=np.int32)
    offsets = np.append(positions[::5], len(positions))
    interactions = Interactions.from_histories(
        Histories(offsets, item_indices, positions, np.zeros(len(positions), np.int8))
    )
    value_count = 500 * len(FEATURE_SPECS)
    attributes = rng.integers(1, value_count, (item_count, len(FEATURE_SPECS)), np.int32)
    indices = EmbeddingIndices(positions[:item_count] + 1, attributes, np.zeros_like(positions))
    vocabulary = FeatureVocabulary(pa.table({"value": pa.nulls(value_count)}))
    vocabularies = EmbeddingVocabularies(
        pa.nulls(item_count), vocabulary, pa.nulls(0), np.zeros(0, bool)
    )
    model = Factorization(initialize_weights(vocabularies, settings, rng), settings)
    batches = BatchSampler(interactions, indices, settings, rng).iterate_batches(
        itertools.repeat(interactions.find_target_positions())
    )
    model.run_train_step(next(batches))
    start_time = time.perf_counter()
    for batch in itertools.islice(batches, step_count):
        model.run_train_step(batch)
    return (time.perf_counter() - start_time) / step_count


def compare_catalogue_sizes(_: PublicData) -> TableRows:
    baseline_seconds = None
    for size in CATALOGUE_SIZES:
        seconds = time_step(size)
        baseline_seconds = baseline_seconds or seconds
        yield f"{size:,}", f"{seconds * 1e3:.1f}", f"{seconds / baseline_seconds:.2f}"


def time_trainer(workspace: Path) -> float:
    measure_partrec("run", cwd=workspace)
    return get_latest_run_steps(workspace)["trainer"]["seconds"]


def measure_ndcg(workspace: Path, public: PublicData) -> float:
    with start_server(workspace) as (url, _):
        return rank_examples(url, public.examples).ndcg


def measure_ranker_cost(public: PublicData) -> TableRows:
    """The Trainer step of a first run and of the next day's, without and with the ranker."""
    seconds = []
    with tempfile.TemporaryDirectory() as directory:
        without_ranker, with_ranker = Path(directory, "without"), Path(directory, "with")
        public.write_workspace(without_ranker)
        shutil.copytree(without_ranker, with_ranker)
        (without_ranker / "partrec.toml").write_text("[training]\nranker = false\n")
        for workspace in (without_ranker, with_ranker):
            last_log = max(workspace.glob("logs/*/*"))
            withheld_log = last_log.rename(workspace / last_log.name)
            first_seconds = time_trainer(workspace)
            withheld_log.rename(last_log)
            seconds.append((first_seconds, time_trainer(workspace)))
    for name, baseline, measured in zip(("First", "Daily"), *seconds, strict=True):
        ratio = f"{measured / baseline:.2f}"
        yield name, f"{baseline:.1f}", f"{measured:.1f}", ratio, RANKER_COST_TARGET


def measure_warm_starts(public: PublicData) -> TableRows:
    """Full pipeline runs, with the last WARM_DAYS days' logs arriving one day at a time."""
    with tempfile.TemporaryDirectory() as directory:
        full, daily = Path(directory, "full"), Path(directory, "daily")
        public.write_workspace(full)
        shutil.copytree(full, daily)
        days = sorted({log.name for log in full.glob("logs/*/*")})[-WARM_DAYS:]
        for log in [log for day in days for log in daily.glob(f"logs/*/{day}")]:
            log.unlink()

        full_seconds, full_ndcg = (
            time_trainer(full),
            measure_ndcg(full, public),
        )
        yield "Full, on every day", f"{full_seconds:.1f}", "1.00", f"{full_ndcg:.4f}"
        time_trainer(daily)
        for number, day in enumerate(days, 1):
            for log in full.glob(f"logs/*/{day}"):
                shutil.copy(log, daily / log.relative_to(full))
            seconds = time_trainer(daily)
            ndcg = f"{measure_ndcg(daily, public):.4f}" if day == days[-1] else ""
            yield f"Warm day {number}", f"{seconds:.1f}", f"{seconds / full_seconds:.2f}", ndcg


def add_crawler(dataset: Dataset) -> Dataset:
    """Add a visitor with CRAWLER_VIEWS views, who cycles through the catalogue."""
    interactions, crawled_items = dataset.interactions, np.arange(
        CRAWLER_VIEWS, dtype=np.int32
    ) % len(dataset.items)
    lengths = np.bincount(interactions.visitor_indices, minlength=len(dataset.visitors))
    histories = Histories(
        offsets=np.cumsum([0, *lengths, CRAWLER_VIEWS]),
        item_indices=np.append(interactions.item_indices, crawled_items),
        times=np.append(interactions.times, np.full(CRAWLER_VIEWS, interactions.times.min())),
        split_indices=np.append(interactions.held_out_mask, np.zeros(CRAWLER_VIEWS, np.int8)),
    )
    person = dataset.visitors["person"].to_numpy().max() + 1
    crawler = pa.Table.from_pylist(
        [{"visitor": "~crawler", "known": False, "person": person}], dataset.visitors.schema
    )
    visitors = pa.concat_tables([dataset.visitors, crawler])
    return Dataset.from_histories(histories, dataset.items, visitors)


def measure_crawler_effect(public: PublicData) -> TableRows:
    trial = prepare_trial(public)
    for name, dataset in ("Without", trial.dataset), ("With", add_crawler(trial.dataset)):
        weights, seconds = time_training(dataset)
        epochs = weights.provenance.epochs
        ndcg = trial.evaluate(weights, public.examples, with_coviews=False).ndcg
        view_count = len(dataset.interactions)
        yield name, f"{view_count:,}", f"{epochs:.0f}", f"{seconds:.1f}", f"{ndcg:.4f}"


TABLES = {
    "peers": (
        compare_with_peers,
        "Peer|Its NDCG@10|Its seconds|partrec's NDCG@10|Seconds|Times faster",
    ),
    "size": (compare_catalogue_sizes, "Trained parts|Step, ms|Ratio"),
    "ranker": (measure_ranker_cost, "Run|Without the ranker, s|With it, s|Ratio|Target"),
    "days": (measure_warm_starts, "Run|Trainer step, s|Fraction of full|NDCG@10"),
    "crawler": (
        measure_crawler_effect,
        "Crawler|Training views|Epochs|Seconds|NDCG@10, embeddings alone",
    ),
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    arguments = parser.parse_args()
    print(f"Beauty; {describe_hardware()}")
    for name in arguments.only:
        iterate_rows, headers = TABLES[name]
        print()
        print_table(headers.split("|"), iterate_rows(PublicData("beauty", arguments.shared)))


if __name__ == "__main__":
    main()
