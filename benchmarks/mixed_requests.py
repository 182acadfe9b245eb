"""The requests of the mixed load: searches, alternatives, sorts and recommendations."""

import random
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.search_queries import BROAD_QUERIES, read_bom_lines, sample_typos
from partrec.recommender.recommender import Recommender

Instance = dict[str, Any]

_CANDIDATE_COUNT, _MAX_HISTORY_LENGTH, _TYPO_COUNT = 100, 10, 200
_SAMPLED_PART_COUNT = 100_000
_IN_STOCK = {"filter": {"stock": {"min": 1}}}
# Each variant's probability.
_IN_STOCK_FRACTION, _FACETS_FRACTION, _SEARCH_HISTORY_FRACTION = 0.1, 0.1, 0.5
_FACETS = {"facets": ["family", "maker", "style", "Tolerance"]}


def generate_instances(workspace: Path, shared: Path, count: int) -> dict[str, list[Instance]]:
    """`count` instances of each kind, by its name.

    Queries are those of the search benchmark. A history has popular parts, and every other part is
    drawn uniformly from the catalogue.
    """
    rng, bundle = random.Random(0), Recommender.load(workspace).require_bundle()
    items = bundle.items
    rows = rng.choices(range(items.active_item_count), k=_SAMPLED_PART_COUNT)
    part_ids = items.ids.strings.take(rows)
    viewed_ids = items.ids.strings.take(bundle.popularity.rows[:_SAMPLED_PART_COUNT])
    numbers = pa.array(items.numbers.strings.take(rows))
    queries = [line.query for line in read_bom_lines(shared)] + BROAD_QUERIES
    queries += [typo.text for typo in sample_typos(numbers, _TYPO_COUNT, seed=0)]

    def sample_history() -> Instance:
        return {"history": rng.choices(viewed_ids, k=rng.randint(1, _MAX_HISTORY_LENGTH))}

    def sample_variant(fields: Instance, probability: float) -> Instance:
        return fields if rng.random() < probability else {}

    return {
        "searches": [
            {"query": rng.choice(queries)}
            | sample_variant(sample_history(), _SEARCH_HISTORY_FRACTION)
            | sample_variant(_FACETS, _FACETS_FRACTION)
            | sample_variant(_IN_STOCK, _IN_STOCK_FRACTION)
            for _ in range(count)
        ],
        "alternatives": [
            {"similar_to": rng.choice(part_ids)} | sample_variant(_IN_STOCK, _IN_STOCK_FRACTION)
            for _ in range(count)
        ],
        "sorts": [
            {"candidates": rng.sample(part_ids, _CANDIDATE_COUNT)} | sample_history()
            for _ in range(count)
        ],
        "recommendations": [
            sample_history() | sample_variant(_IN_STOCK, _IN_STOCK_FRACTION) for _ in range(count)
        ],
    }
