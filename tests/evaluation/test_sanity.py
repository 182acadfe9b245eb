from dataclasses import replace

import numpy as np
import pyarrow as pa

from partrec.core.events import COMPONENT_FIELDS
from partrec.evaluation import sanity
from partrec.evaluation.examples import EvalExample
from partrec.recommender.model.embeddings import ModelWeights, Provenance
from partrec.recommender.model.features import FeatureVocabulary

ITEM_COUNT, MAKER_COUNT = 20_000, 20


def test_id_embeddings_that_encode_only_popularity_pass():
    """As in a large catalogue, where most items have few training views."""
    rng = np.random.default_rng(0)
    ids, makers = [f"p{row:05}" for row in range(ITEM_COUNT)], [f"m{n}" for n in range(MAKER_COUNT)]
    columns = {
        name: pa.nulls(ITEM_COUNT, data_type) for name, data_type in COMPONENT_FIELDS.items()
    }
    items = pa.table(columns | {"componentId": ids, "maker": makers * (ITEM_COUNT // MAKER_COUNT)})
    attributes = np.eye(MAKER_COUNT + 1, dtype=np.float32) / 3
    attributes[:, 0] = [0, *[0.3] * MAKER_COUNT]
    embeddings = rng.normal(0, 0.01, (ITEM_COUNT + 1, MAKER_COUNT + 1)).astype(np.float16)
    embeddings[1:, 0] += np.where(np.arange(ITEM_COUNT) < 600, 0.1, -0.2)
    weights = ModelWeights(
        component_ids=pa.array(ids),
        vocabulary=FeatureVocabulary(
            pa.table({"slot": [0] * MAKER_COUNT, "value": makers}, FeatureVocabulary.SCHEMA)
        ),
        id_embeddings=embeddings,
        context_embeddings=np.zeros_like(embeddings),
        attribute_embeddings=attributes,
        recency_weights=np.ones(1, np.float32),
        user_ids=pa.array([], pa.string()),
        user_embeddings=np.zeros((0, MAKER_COUNT + 1), np.float32),
        accumulators=np.zeros(0, np.float32),
        provenance=Provenance(),
    )
    targets = rng.integers(600, size=500)
    examples = [
        EvalExample(n, None, [ids[(t + MAKER_COUNT) % 600]], ids[t], {})
        for n, t in enumerate(targets)
    ]
    assert sanity.run_sanity_checks(weights, items, examples).passed
    assert (
        sanity.run_sanity_checks(
            replace(weights, id_embeddings=rng.permutation(embeddings)), items, examples
        ).passed
        is False
    )
