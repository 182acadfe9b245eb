"""Small data sets with known expected results."""

import numpy as np
import pyarrow as pa

from partrec.core.examples import Histories
from partrec.recommender.model.features import FEATURE_COLUMNS
from partrec.trainer.dataset import Dataset
from partrec.trainer.settings import TrainingSettings
from tests.examples import create_visitors

FAMILY_COUNT = 6
ITEM_COUNT = 120
ALL_ITEMS = range(ITEM_COUNT)


def make_fast_settings(**overrides):
    defaults = {"dimensions": 16, "batch_size": 128, "uniform_negatives": 32, "max_steps": 120}
    return TrainingSettings(**defaults | overrides)


def make_catalogue(numbers, **columns):
    """Item n has the id n, in four digits, and the family n % FAMILY_COUNT."""
    default_columns = {
        "componentId": pa.array([f"{number:04d}" for number in numbers], pa.string()),
        "family": [f"family {number % FAMILY_COUNT}" for number in numbers],
    }
    return pa.table(
        dict.fromkeys(FEATURE_COLUMNS, pa.nulls(len(numbers), pa.string()))
        | default_columns
        | columns
    )


def generate_sessions(count, seed=0, item_count=ITEM_COUNT):
    """Each visitor views five items of one family: visitor v those of v % FAMILY_COUNT."""
    rng = np.random.default_rng(seed)
    return [
        rng.choice(
            np.arange(visitor % FAMILY_COUNT, item_count, FAMILY_COUNT), 5, replace=False
        ).tolist()
        for visitor in range(count)
    ]


def make_dataset(histories, held_out_count=0, people=None):
    """Visitors are in time order. Even ones are signed in; the last `held_out_count` are eval."""
    lengths = [len(history) for history in histories]
    numbers, item_indices = np.unique(np.concatenate(histories), return_inverse=True)
    visitors = np.arange(len(histories))
    ordered_histories = Histories(
        offsets=np.cumsum([0, *lengths]),
        item_indices=item_indices.astype(np.int32),
        times=np.arange(len(item_indices)),
        split_indices=np.repeat(visitors >= len(histories) - held_out_count, lengths),
    )
    visitor_table = create_visitors([f"v{v:05d}" for v in visitors], visitors % 2 == 0, people)
    return Dataset.from_histories(ordered_histories, make_catalogue(numbers), visitor_table)


def get_embedding_indices(weights, numbers):
    items = make_catalogue(numbers)
    id_indices = weights.find_id_embedding_indices(items["componentId"])
    return id_indices, weights.find_attribute_indices(items)


def rank_items(weights, history, candidates=ALL_ITEMS, user=None):
    """The `candidates` that are not in `history`, in descending score order."""
    query = weights.compute_query_vector(*get_embedding_indices(weights, history), user)
    unseen = np.setdiff1d(candidates, history)
    scores = weights.compute_item_vectors(*get_embedding_indices(weights, unseen)) @ query
    return unseen[np.argsort(-scores)]
