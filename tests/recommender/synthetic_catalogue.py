"""A generated catalogue with histories and random weights, and reference scores to test against."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from partrec.components.indexer import indexer
from partrec.components.live_model import LiveModel
from partrec.core import examples
from partrec.core.latest_day import DAY_MICROSECONDS
from partrec.core.pseudonyms import Key
from partrec.core.signals import Signals
from partrec.recommender.ann.settings import IndexSettings
from partrec.recommender.model.counts import Counts
from partrec.recommender.model.coview_selection import build_coviews
from partrec.recommender.model.embeddings import ModelWeights, Provenance
from partrec.recommender.model.features import FeatureVocabulary, extract_feature_values
from partrec.samples.parts import PartGenerator
from tests.examples import create_histories, create_visitors, write_examples

KEY = Key(bytes(range(32)))
USERS = ("alice-8841", "bob-1207", "12")
DIMENSIONS = 30  # not a multiple of four, so that the quantized codes are padded
_HELD_OUT_COUNT = 3  # the first user's last views, which only the final bundle contains


@dataclass(frozen=True)
class SyntheticCatalogue:
    catalogue: pa.Table
    components: pa.Table  # the viewed items, sorted by id
    histories: list[list[int]]  # indices into `components`, of equal length; USERS come first
    weights: ModelWeights
    min_people: int = 1  # few of these visitors share a pair, and the tests need co-views
    signals: Signals = field(default_factory=Signals.create_empty)

    @classmethod
    def generate(cls, item_count, visitor_count, seed=0):
        """Each visitor views 6 of 40 consecutive items, which tend to be of one family."""
        rng = np.random.default_rng(seed)
        catalogue = PartGenerator(item_count, 0).build_table(np.arange(item_count))
        starts = (item_count - 40) * rng.random(visitor_count) ** 2
        views = np.array([int(start) + rng.choice(40, 6, replace=False) for start in starts])
        components = catalogue.take(np.unique(views)).sort_by("componentId")
        viewed_ids = catalogue["componentId"].take(views.ravel())
        indices = pc.index_in(viewed_ids, value_set=components["componentId"]).to_numpy()
        histories = indices.reshape(views.shape).tolist()
        return cls(catalogue, components, histories, _generate_weights(catalogue, components, rng))

    def replace_weights(self, **changes):
        return replace(self, weights=replace(self.weights, **changes))

    def build_bundle(self, directory: Path, live_model=None, **settings) -> Path:
        """Run the Indexer, and return its final bundle."""
        self.run_indexer(directory, live_model, **settings)
        return directory / "bundle" / "final"

    def run_indexer(self, directory, live_model=None, **settings):
        """Return the step's report. `live_model` is the URI of the Resolver's artifact."""
        for name in ("candidate", "final"):
            self.weights.save(directory / "model" / name)
        self._write_examples(directory / "examples")
        pq.write_table(self.catalogue, directory / "examples" / examples.CATALOGUE)
        if live_model is None:
            LiveModel().write(live_model := str(directory / "live_model"))
        uris = {name: str(directory / name) for name in ("model", "examples", "bundle")}
        index = IndexSettings(**settings)
        return indexer(**uris, parts=uris["examples"], live_model=live_model, index=index)

    def get_history_ids(self, visitor):
        return self.components["componentId"].take(self.histories[visitor]).to_pylist()

    @cached_property
    def ids(self):
        return np.array(self.catalogue["componentId"].to_pylist())

    @cached_property
    def items_by_id(self):
        return {item["componentId"]: item for item in self.catalogue.to_pylist()}

    @cached_property
    def vectors(self):
        return self.weights.compute_item_vectors(*self._find_embedding_indices(self.catalogue))

    def compute_expected_scores(self, visitor):
        """Each catalogue item's score for the history of `visitor`; -inf for the items in it."""
        history = np.array(self.histories[visitor])
        indices = self._find_embedding_indices(self.components.take(history))
        scores = self.vectors @ self.weights.compute_query_vector(*indices)
        neighbours, coview_scores = self._coviews.score_history(history)
        scores[self._component_positions[neighbours]] += coview_scores
        scores[self._component_positions[history]] = -np.inf
        return scores

    @cached_property
    def _component_positions(self):
        """The position in `catalogue` of each of `components`."""
        ids = pa.array(self.ids.tolist())
        return pc.index_in(self.components["componentId"], value_set=ids).to_numpy()

    @cached_property
    def _offsets(self):
        return np.arange(len(self.histories) + 1) * len(self.histories[0])

    @cached_property
    def _coviews(self):
        histories = create_histories(self.histories, self._is_held_out * DAY_MICROSECONDS)
        people = np.arange(len(self.histories))
        counts = Counts.from_histories(histories, people, len(self.components))
        return build_coviews(counts, self.min_people)

    @cached_property
    def _is_held_out(self):
        """For each view. Held-out views are one day later than the others."""
        is_held_out = np.zeros(np.shape(self.histories), bool)
        is_held_out[0, -_HELD_OUT_COUNT:] = True
        return is_held_out.ravel()

    def _find_embedding_indices(self, items):
        id_indices = self.weights.find_id_embedding_indices(items["componentId"])
        return id_indices, self.weights.find_attribute_indices(items)

    def _write_examples(self, directory):
        directory.mkdir(parents=True)
        names = [*map(KEY.pseudonymize, USERS), *(f"~{n}" for n in range(3, len(self.histories)))]
        times = np.datetime64("2023-05-01", "us") + self._is_held_out * np.timedelta64(1, "D")
        histories = examples.Histories(
            self._offsets, np.ravel(self.histories), times.astype(np.int64), self._is_held_out
        )
        visitors = create_visitors(names, [not name.startswith("~") for name in names])
        summary = examples.ExamplesSummary(
            KEY.fingerprint, datetime(2023, 5, 2, tzinfo=UTC), {}, {}, self.min_people
        )
        write_examples(
            directory, replace(histories, signals=self.signals), self.components, visitors, summary
        )


def _generate_weights(catalogue, components, rng):
    entries = [
        {"slot": feature, "value": value}
        for feature, (values, _) in enumerate(extract_feature_values(catalogue))
        for value in values.drop_null().unique().to_pylist()
    ]
    vocabulary = FeatureVocabulary(pa.Table.from_pylist(entries, FeatureVocabulary.SCHEMA))

    def generate_embeddings(count, dtype):
        embeddings = rng.normal(size=(count + 1, DIMENSIONS)).astype(dtype)
        embeddings[0] = 0
        return embeddings

    return ModelWeights(
        component_ids=components["componentId"],
        vocabulary=vocabulary,
        id_embeddings=generate_embeddings(len(components), np.float16),
        context_embeddings=generate_embeddings(len(components), np.float16) / 2,
        attribute_embeddings=generate_embeddings(len(vocabulary), np.float32),
        recency_weights=np.float32([1, 0.6, 0.4, 0.3]),
        user_ids=pa.array([], pa.string()),
        user_embeddings=np.empty((0, DIMENSIONS), np.float32),
        accumulators=np.empty(0, np.float32),
        provenance=Provenance(),
    )
