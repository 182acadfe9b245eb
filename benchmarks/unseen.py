"""Cold-start hit rate for parts removed from training, against popularity within a family."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.harness import print_table
from benchmarks.public import BenchmarkExample, PublicData, create_argument_parser
from benchmarks.ranking import ItemEncoder, Scorer, create_embedding_scorer, rank_targets
from benchmarks.trials import Trial
from partrec.trainer.dataset import Dataset
from partrec.trainer.settings import TrainingSettings
from partrec.trainer.training import train_model

DATASET_NAMES = ("beauty", "sports")  # those with attributes
REMOVED_FRACTION = 0.1


def create_family_popularity_scorer(
    trial: Trial, encoder: ItemEncoder, counts: np.ndarray
) -> Scorer:
    """Parts of the last view's top-level family come first, by count, and ties in a fixed order."""
    paths = trial.catalogue["familyPath"].to_pylist()
    _, families = np.unique([path.partition("/")[0] for path in paths], return_inverse=True)
    popularity = (counts + np.random.default_rng(0).random(len(counts))) / (counts.max() + 1)

    def compute_scores(examples: Sequence[BenchmarkExample]) -> np.ndarray:
        last = encoder.encode_ids(example.history[-1] for example in examples)
        return (families[last, None] == families) + popularity

    return compute_scores


def iterate_rows(trial: Trial) -> Iterator[Sequence[object]]:
    encoder, dataset = trial.item_encoder, trial.dataset
    removed_mask = np.random.default_rng(0).random(len(encoder)) < REMOVED_FRACTION
    viewed = encoder.encode_ids(dataset.items["componentId"].to_pylist())[
        dataset.sample.histories.item_indices
    ]
    histories = dataset.sample.histories.select_interactions(~removed_mask[viewed])
    reduced_dataset = Dataset.from_histories(histories, dataset.items, dataset.visitors)
    model = create_embedding_scorer(
        train_model(reduced_dataset, TrainingSettings(ranker=False)).final, trial.catalogue
    )
    true_counts = np.bincount(viewed, minlength=len(encoder))
    popular = create_family_popularity_scorer(trial, encoder, true_counts * ~removed_mask)
    oracle = create_family_popularity_scorer(trial, encoder, true_counts)

    def restrict_to_removed(scorer: Scorer) -> Scorer:
        return lambda examples: np.where(removed_mask, scorer(examples), -np.inf)

    examples = trial.public.examples
    history_examples = [c._replace(history=c.history[-1:]) for c in examples]
    history_examples = [
        example
        for example in history_examples
        if removed_mask[encoder.index_by_id[example.history[0]]]
    ]
    target_examples = [
        example for example in examples if removed_mask[encoder.index_by_id[example.target]]
    ]
    for scenario, selected, model_scorer, baseline_scorer in (
        ("It is the only part viewed", history_examples, model, popular),
        (
            "It is next, among removed parts",
            target_examples,
            restrict_to_removed(model),
            restrict_to_removed(popular),
        ),
        (
            "The same; the peer knows true counts",
            target_examples,
            *map(restrict_to_removed, (model, oracle)),
        ),
        ("It is next, among all parts", target_examples, model, popular),
    ):
        hit_rate, baseline_hit_rate = (
            rank_targets(scorer, selected, encoder).hit_rate
            for scorer in (model_scorer, baseline_scorer)
        )
        ratio = f"{hit_rate / baseline_hit_rate:.1f}" if baseline_hit_rate else "none"
        hit_rates = f"{hit_rate:.4f}", f"{baseline_hit_rate:.4f}"
        yield trial.public.name, scenario, f"{len(selected):,}", *hit_rates, ratio


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--data", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    trials = (
        Trial.prepare(PublicData(name, arguments.shared, arguments.validation))
        for name in arguments.data
    )
    print_table(
        ("Data", "The removed part", "Examples", "partrec HR@10", "Family popularity", "Ratio"),
        (row for trial in trials for row in iterate_rows(trial)),
    )


if __name__ == "__main__":
    main()
