"""Runs the real Indexer, Evaluator and Pusher on synthetic data whose best model is known.

Items lie on a ring, and a visitor moves by at most three positions per view.
"""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from partrec.components.evaluator import evaluator
from partrec.components.indexer import indexer
from partrec.components.pusher import pusher
from partrec.core import examples
from partrec.core.events import COMPONENT_FIELDS
from partrec.core.settings import Paths
from partrec.evaluation.settings import GateSettings
from partrec.recommender.ann.settings import IndexSettings
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.model.embeddings import ModelWeights, Provenance
from partrec.recommender.model.features import FeatureVocabulary
from tests.examples import create_visitors
from tests.examples import write_examples as write_artifact
from tests.workspaces import DEFAULT_PUSHER_SETTINGS, resolve_live_model

ITEM_COUNT = 1500
IDS = [f"p{row:04}" for row in range(ITEM_COUNT)]
NO_IDS = pa.array([], pa.string())


def make_ring_model(noise=0.1, seed=0):
    """Neighbours on the ring get similar vectors."""
    rng = np.random.default_rng(seed)
    frequencies = np.random.default_rng(0).integers(1, 100, 16)
    angles = np.outer(np.arange(-1, ITEM_COUNT), frequencies) * 2 * np.pi / ITEM_COUNT
    embeddings = np.hstack([np.cos(angles), np.sin(angles)]) + rng.normal(
        0, noise, (ITEM_COUNT + 1, 32)
    )
    embeddings[0] = 0
    return ModelWeights(
        component_ids=pa.array(IDS),
        vocabulary=FeatureVocabulary(
            pa.table({"slot": [0], "value": ["Maker"]}, FeatureVocabulary.SCHEMA)
        ),
        id_embeddings=embeddings.astype(np.float16),
        context_embeddings=np.zeros(embeddings.shape, np.float16),
        attribute_embeddings=np.zeros((2, 32), np.float32),
        recency_weights=np.ones(1, np.float32),
        user_ids=NO_IDS,
        user_embeddings=np.zeros((0, 32), np.float32),
        accumulators=np.zeros(0, np.float32),
        provenance=Provenance(),
    )


GOOD = make_ring_model()
NOISY = make_ring_model(noise=1.3)


def generate_walks(count):
    rng = np.random.default_rng(0)
    steps = rng.choice([-3, -2, -1, 1, 2, 3], (2000, 4))
    walks = (rng.integers(ITEM_COUNT, size=(2000, 1)) + steps.cumsum(axis=1)) % ITEM_COUNT
    return list(walks[:count])


def count_examples(histories):
    return sum(walk[step] not in walk[:step] for walk in histories for step in (1, 2, 3))


def make_item_table(ids):
    columns = {name: pa.nulls(len(ids), data_type) for name, data_type in COMPONENT_FIELDS.items()}
    paths = [f"{'Odd' if int(item_id[1:]) % 2 else 'Even'}/Leaf" for item_id in ids]
    families = [f"Arc {int(item_id[1:]) // 50}" for item_id in ids]
    return pa.table(
        columns
        | {
            "componentId": ids,
            "familyPath": paths,
            "family": families,
            "maker": ["Maker"] * len(ids),
        }
    )


def write_examples(directory, histories, held_out_count, key="key", search_count=0, click_count=0):
    """Visitor v's time is second v, and the last `held_out_count` visitors are the eval split.

    The last `click_count` visitors only click on recommendations.
    """
    lengths = [len(history) for history in histories]
    visitor_indices = np.repeat(np.arange(len(histories)), lengths)
    ordered_histories = examples.Histories(
        offsets=np.cumsum([0, *lengths]),
        item_indices=np.concatenate(histories),
        times=visitor_indices * 10**6,
        split_indices=visitor_indices >= len(histories) - held_out_count,
        is_recommended=visitor_indices >= len(histories) - click_count,
    )
    numbers = range(len(histories))
    visitors = create_visitors([f"v{n:05}" for n in numbers], [n % 4 == 0 for n in numbers])
    summary = examples.ExamplesSummary(key, datetime.fromtimestamp(len(histories) - 1, UTC), {}, {})
    write_artifact(directory, ordered_histories, make_item_table(IDS), visitors, summary)
    searches = [
        {"text": "maker", "visitor_index": v, "position": 1, "component_index": histories[v][1]}
        for v in range(len(histories) - search_count, len(histories))
    ]
    pq.write_table(
        pa.Table.from_pylist(searches, examples.SEARCH_CASE_SCHEMA),
        directory / examples.SEARCH_CASES,
    )


class GateHarness:
    def __init__(self, directory):
        self.directory, self.run_count = directory, 0
        self.paths = Paths(data=str(directory / "data"))
        self.registry = Registry(self.paths.registry)

    def build(
        self,
        model,
        *,
        final=None,
        visitor_count=400,
        held_out_count=150,
        catalogue_ids=IDS,
        key="key",
        search_count=0,
        click_count=0,
    ):
        self.run_count += 1
        self.run_directory = run_directory = self.directory / str(self.run_count)
        write_examples(
            run_directory / "examples",
            generate_walks(visitor_count),
            held_out_count,
            key,
            search_count,
            click_count,
        )
        model.save(run_directory / "model/candidate")
        (final or model).save(run_directory / "model/final")
        (run_directory / "parts").mkdir()
        pq.write_table(make_item_table(catalogue_ids), run_directory / "parts" / examples.CATALOGUE)
        uris = self._get_uris("model examples parts bundle")
        indexer(**uris, live_model=self._resolve_live_model(), index=IndexSettings())
        return self

    def evaluate(self, **settings):
        uris = self._get_uris("bundle examples evaluation blessing")
        self.report = evaluator(
            **uris, live_model=self._resolve_live_model(), gate=GateSettings(**settings)
        )
        self.metrics = json.loads((self.run_directory / "evaluation/metrics.json").read_text())
        verdict = json.loads((self.run_directory / "blessing/verdict.json").read_text())
        markers = [path.name for path in (self.run_directory / "blessing").glob("*BLESSED")]
        assert markers == ["BLESSED" if verdict["blessed"] else "NOT_BLESSED"]
        assert verdict["reasons"]
        return verdict

    def push(self):
        uris = self._get_uris("bundle blessing pushed_model")
        pusher(**uris, paths=self.paths, **DEFAULT_PUSHER_SETTINGS)

    def _resolve_live_model(self):
        return resolve_live_model(self.paths, self.run_directory / "live_model")

    def _get_uris(self, names):
        return {name: str(self.run_directory / name) for name in names.split()}
