"""The published protocol: rank every item, exclude the history, and rank ties above the target."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from benchmarks.public import BenchmarkExample
from partrec.recommender.model.coviews import CoViews
from partrec.recommender.model.embeddings import ModelWeights

K = 10
MISS_RANK = K + 1
_BATCH_SIZE = 512

Scorer = Callable[[Sequence[BenchmarkExample]], np.ndarray]  # returns float [examples, items]


class ItemEncoder:
    """Maps item ids to consecutive indices."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.index_by_id = {item_id: index for index, item_id in enumerate(dict.fromkeys(ids))}

    def __len__(self) -> int:
        return len(self.index_by_id)

    def encode_ids(self, ids: Iterable[str]) -> np.ndarray:
        """Unknown ids are dropped."""
        return np.array(
            [self.index_by_id[item_id] for item_id in ids if item_id in self.index_by_id], np.int32
        )


@dataclass(frozen=True)
class RankingResult:
    ranks: np.ndarray  # 1-based, of each example's target

    @property
    def hit_rate(self) -> float:
        return float(np.mean(self.ranks <= K))

    @property
    def ndcg(self) -> float:
        return float(self._gains.mean())

    @property
    def standard_error(self) -> float:
        return float(self._gains.std() / len(self.ranks) ** 0.5)

    @property
    def _gains(self) -> np.ndarray:
        return (self.ranks <= K) / np.log2(1 + self.ranks)


def rank_targets(
    scorer: Scorer, examples: Sequence[BenchmarkExample], encoder: ItemEncoder
) -> RankingResult:
    ranks = []
    for start in range(0, len(examples), _BATCH_SIZE):
        batch = examples[start : start + _BATCH_SIZE]
        for example, scores in zip(batch, scorer(batch), strict=True):
            scores[encoder.encode_ids(example.history)] = -np.inf
            if example.target in encoder.index_by_id:
                ranks.append(
                    len(encoder)
                    - np.count_nonzero(scores < scores[encoder.index_by_id[example.target]])
                )
            else:
                ranks.append(MISS_RANK)
    return RankingResult(np.array(ranks))


def create_embedding_scorer(
    weights: ModelWeights,
    catalogue: pa.Table,
    coviews: CoViews | None = None,
    users: Sequence[str] | None = None,
) -> Scorer:
    """The server's scores, for the catalogue's items in its order.

    `users` has the pseudonym of each training sequence, for models with user vectors.
    """
    encoder = ItemEncoder(catalogue["componentId"].to_pylist())
    id_indices = weights.find_id_embedding_indices(catalogue["componentId"])
    attribute_indices = weights.find_attribute_indices(catalogue)
    vectors = weights.compute_item_vectors(id_indices, attribute_indices)

    def compute_scores(examples: Sequence[BenchmarkExample]) -> np.ndarray:
        histories = [encoder.encode_ids(example.history) for example in examples]
        queries = [
            weights.compute_query_vector(
                id_indices[indices], attribute_indices[indices], users and users[example.visitor]
            )
            for example, indices in zip(examples, histories, strict=True)
        ]
        scores = np.array(queries) @ vectors.T
        for row, history in zip(scores, histories, strict=True) if coviews else ():
            boosted_items, coview_scores = coviews.score_history(history)
            row[boosted_items] += coview_scores
        return scores

    return compute_scores
