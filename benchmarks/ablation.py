"""The first stage's NDCG@10 on validation examples, with one setting changed at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.harness import print_table
from benchmarks.public import DATASET_NAMES, PublicData, create_argument_parser
from benchmarks.trials import Trial
from partrec.trainer.settings import TrainingSettings
from partrec.trainer.training import train_model

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no-attributes": {"attributes": False},
    "undirected": {"directed": False},
    "no-correction": {"correct_sampling": False},
    "no-uniform-negatives": {"uniform_negatives": 0},
    "no-averaging": {"averaging": 0},
    "last-view-only": {"history_length": 1},
    "32-dimensions": {"dimensions": 32},
    "192-dimensions": {"dimensions": 192},
    "user-vectors": {"user_vectors": True},
    "plain": {"history_length": 0, "attributes": False},
}


def iterate_rows(trial: Trial, variants: Sequence[str]) -> Iterator[Sequence[object]]:
    examples = trial.public.examples
    for name in variants:
        weights = train_model(trial.dataset, TrainingSettings(ranker=False, **VARIANTS[name])).final
        scores = (trial.evaluate(weights, examples, coviews).ndcg for coviews in (False, True))
        yield name, *(f"{score:.4f}" for score in scores), f"{weights.provenance.epochs:.0f}"


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--data", choices=DATASET_NAMES, default="beauty")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument(
        "--test", action="store_true", help="use the test split: for reporting, never for tuning"
    )
    arguments = parser.parse_args()
    trial = Trial.prepare(PublicData(arguments.data, arguments.shared, not arguments.test))
    headers = ("Variant", "Embeddings alone", "With co-views", "Epochs")
    print_table(headers, iterate_rows(trial, arguments.variants))


if __name__ == "__main__":
    main()
