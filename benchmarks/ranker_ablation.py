"""NDCG@10 on validation examples, with the ranker retrained without one group of features."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.harness import print_table
from benchmarks.public import DATASET_NAMES, SRGNN, PublicData, create_argument_parser
from benchmarks.ranking import MISS_RANK, ItemEncoder, RankingResult
from benchmarks.trials import Trial
from partrec.core.arrays import counts_to_offsets, mark_run_ends
from partrec.core.examples import Histories
from partrec.recommender.model.embeddings import ModelWeights
from partrec.recommender.model.ranker_features import FEATURE_NAMES, STATISTIC_NAMES
from partrec.trainer.interactions import Interactions
from partrec.trainer.ranker_examples import FirstStage, RankerExamples
from partrec.trainer.ranker_model import RankerModel, initialize_ranker
from partrec.trainer.settings import TrainingSettings
from partrec.trainer.training import train_model

# The prefixes of each group's feature names.
FEATURE_GROUPS = {
    "Embedding similarities": ("context_cosine", "reverse_", "id_cosine"),
    "Embedding norms": ("id_norm", "context_norm"),
    "Directed log counts": ("forward_count", "backward_count"),
    "Two-hop co-views": ("two_hop",),
    "Shared attributes": ("same_maker", "same_family", "same_style", "same_componentNumber"),
    "Item statistics": (*STATISTIC_NAMES, "last_visitors", "mean_visitors"),
    "Comparison with the best candidates": ("gap_to_", "feedback_"),
}
_EPOCHS, _LEARNING_RATE, _SEED_COUNT = 4, 0.01, 2


def build_validation_interactions(trial: Trial) -> Interactions:
    """Each validation example as a visitor. Items that the logs lack are dropped."""
    encoder = ItemEncoder(trial.dataset.items["componentId"].to_pylist())
    sequences = [
        encoder.encode_ids([*example.history, example.target])
        for example in trial.public.examples
        if example.target in encoder.index_by_id
    ]
    items = np.concatenate(sequences)
    offsets = counts_to_offsets(np.array(list(map(len, sequences))))
    return Interactions.from_histories(Histories(offsets, items, items * 0, items * 0))


def iterate_rows(trial: Trial) -> Iterator[Sequence[object]]:
    """Every variant is trained on the eval split alone, which is less than the Trainer uses."""
    dataset, interactions = trial.dataset, trial.dataset.interactions
    result = train_model(dataset, TrainingSettings())

    def create_first_stage(weights: ModelWeights, seen: Interactions) -> FirstStage:
        assert weights.ranker, result.ranker.skip_reason
        return FirstStage(dataset, weights, weights.ranker.item_statistics, seen)

    training = create_first_stage(result.candidate, dataset.select_train_split()).build_examples(
        interactions, np.flatnonzero(interactions.held_out_mask)
    )
    requests = build_validation_interactions(trial)
    positions = np.flatnonzero(mark_run_ends(requests.visitor_indices))
    validation = create_first_stage(result.final, interactions).build_examples(requests, positions)

    def compute_ndcg(scores: np.ndarray) -> float:
        is_viewed = validation.features[:, FEATURE_NAMES.index("same_item.max")] > 0
        target_scores = scores[np.arange(len(scores)), validation.targets, None]
        ranks = np.count_nonzero((scores >= target_scores) & ~is_viewed, axis=1)
        misses = np.full(len(trial.public.examples) - len(ranks), MISS_RANK)
        return RankingResult(np.append(ranks, misses)).ndcg

    yield "The first stage alone", f"{compute_ndcg(validation.features[:, 0]):.4f}"
    for name, prefixes in ({"Every feature": ()} | FEATURE_GROUPS).items():
        models = (train_ranker(training, prefixes, seed) for seed in range(_SEED_COUNT))
        ndcgs = [
            compute_ndcg(model.compute_scores(validation.features).numpy()) for model in models
        ]
        yield f"Without: {name}" if prefixes else name, f"{np.mean(ndcgs):.4f}"


def train_ranker(examples: RankerExamples, prefixes: tuple[str, ...], seed: int) -> RankerModel:
    """The features that start with one of `prefixes` get the scale 0."""
    rng = np.random.default_rng(seed)
    weights = initialize_ranker(examples, np.empty(0), rng)
    weights.feature_scales[[name.startswith(prefixes) for name in FEATURE_NAMES]] = 0
    model = RankerModel(weights)
    model.fit(examples, _EPOCHS, _LEARNING_RATE, rng)
    return model


def main() -> None:
    parser = create_argument_parser(__doc__)
    names = [name for name in DATASET_NAMES if name != SRGNN]
    parser.add_argument("--data", choices=names, default="beauty")
    arguments = parser.parse_args()
    trial = Trial.prepare(PublicData(arguments.data, arguments.shared, validation=True))
    print_table(("Variant", "NDCG@10"), iterate_rows(trial))


if __name__ == "__main__":
    main()
