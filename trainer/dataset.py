"""Loads Transform's examples, and assigns embedding rows to items, attributes and visitors."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from ..core import examples
from ..core.errors import TooFewEventsError
from ..core.item_indices import IdEmbeddingIndices
from ..core.people import NO_PERSON, encode_integers
from ..core.report import format_count
from ..recommender.model.counts import Counts
from ..recommender.model.embeddings import ModelWeights, number_selected_rows
from ..recommender.model.features import FEATURE_COLUMNS, FeatureVocabulary
from ..recommender.model.support import count_attribute_people
from .batches import EmbeddingIndices
from .interactions import Interactions
from .settings import TrainingSettings
from .vocabulary import build_attribute_vocabulary
from .weights import EmbeddingVocabularies

MIN_EXAMPLES = 20
MIN_ID_EMBEDDING_INTERACTIONS = 2  # one would only be memorized, which co-views do better


@dataclass(frozen=True)
class Dataset:
    """Only `sample` is in memory. It has every interaction that a training leaves out at first."""

    sample: examples.HistorySample
    counts: Counts  # of all histories
    items: pa.Table  # componentId (sorted) and FEATURE_COLUMNS
    min_people: int = 2  # privacy.min_people
    _counts_by_subset: dict[int, Counts] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def read(cls, directory: Path, sample: examples.HistorySample) -> "Dataset":
        return cls(
            sample,
            Counts.load(directory),
            pq.ParquetFile(directory / examples.COMPONENTS).read(["componentId", *FEATURE_COLUMNS]),
            examples.read_summary(directory).min_people,
        )

    @classmethod
    def from_histories(
        cls, histories: examples.Histories, items: pa.Table, visitors: pa.Table, min_people: int = 2
    ) -> "Dataset":
        """The sample is everyone."""
        counts = Counts.from_histories(histories, visitors["person"].to_numpy(), len(items))
        sample = examples.HistorySample(histories, visitors, lambda _: iter(()))
        return cls(sample, counts, items, min_people)

    @cached_property
    def interactions(self) -> Interactions:
        return Interactions.from_histories(self.sample.histories)

    @cached_property
    def streamed_count(self) -> int:
        """The number of interactions that `iterate_streamed` yields."""
        return int(self.counts.get_item_column("trained_views").sum()) - len(self.interactions)

    @property
    def total_count(self) -> int:
        return len(self.interactions) + self.streamed_count

    @property
    def visitors(self) -> pa.Table:
        return self.sample.visitors

    def iterate_streamed(self, rng: np.random.Generator) -> Iterator[Interactions]:
        """Yield the interactions outside the sample, by partition. All are in the train split."""
        return map(Interactions.from_histories, self.sample.iterate_others(rng))

    def count_seen(self, seen: Interactions) -> Counts:
        """The counts of all histories, without those of `interactions` that `seen` lacks."""
        if len(seen) == len(self.interactions):
            return self.counts
        if (key := xxh3_64_intdigest(seen.history_rows.data)) not in self._counts_by_subset:
            histories = self.sample.histories
            mask = np.ones(len(histories.times), bool)
            mask[self.interactions.history_rows] = False
            mask[seen.history_rows] = True
            retained = histories.select_interactions(mask).without_held_out_repeats()
            self._counts_by_subset[key] = self.counts.restrict(histories, retained, self.visitors)
        return self._counts_by_subset[key]

    def select_train_split(self) -> Interactions:
        split = self.interactions.select_rows(~self.interactions.held_out_mask)
        return replace(split, weights=split.train_weights, repeat_counts=split.train_repeat_counts)

    def require_min_examples(self) -> None:
        if (count := len(self.select_train_split().find_target_positions())) < MIN_EXAMPLES:
            raise TooFewEventsError(
                "Too few events to train on: the train split has "
                f"{format_count(count, 'transition')} from one part to another and at least "
                f"{MIN_EXAMPLES} are required; add logs and run again."
            )

    def count_item_people(self, seen: Interactions) -> np.ndarray:
        """Each item's people, as in `count_seen`; 0 below MIN_ID_EMBEDDING_INTERACTIONS."""
        counts = self.count_seen(seen)
        is_repeated = counts.get_item_column("trained_views") >= MIN_ID_EMBEDDING_INTERACTIONS
        return counts.get_item_column("trained_people") * is_repeated

    def build_vocabularies(
        self, settings: TrainingSettings, previous: ModelWeights | None
    ) -> tuple[EmbeddingVocabularies, EmbeddingIndices]:
        """Only items and attribute values with `min_people` people get an embedding.

        An embedding in `previous` is not sufficient: its people may have been erased since.
        """
        interactions = self.interactions
        vocabulary = FeatureVocabulary(FeatureVocabulary.SCHEMA.empty_table())
        if settings.attributes:
            previous_vocabulary = previous.vocabulary if previous else None
            vocabulary = build_attribute_vocabulary(self.items, interactions, previous_vocabulary)
        attribute_indices = vocabulary.find_indices(self.items)
        value_people = self._count_value_people(attribute_indices, len(vocabulary) + 1)[1:]
        value_mask = value_people >= self.min_people
        item_people = self.count_item_people(interactions)
        item_mask = item_people >= self.min_people
        signed_in_mask = np.asarray(self.visitors["known"], bool)
        user_mask = signed_in_mask & settings.user_vectors
        if not settings.history_length:
            # Without histories, training on anonymous visitors requires embeddings for them too.
            user_mask = np.ones_like(signed_in_mask)
        vocabularies = EmbeddingVocabularies(
            component_ids=self.items["componentId"].filter(item_mask).combine_chunks(),
            attribute_vocabulary=FeatureVocabulary(vocabulary.table.filter(value_mask)),
            user_ids=self.visitors["visitor"].filter(user_mask).combine_chunks(),
            signed_in_mask=signed_in_mask[user_mask],
            people_counts=np.append(item_people[item_mask], value_people[value_mask]),
        )
        return vocabularies, EmbeddingIndices(
            IdEmbeddingIndices(number_selected_rows(item_mask)),
            np.insert(number_selected_rows(value_mask), 0, 0)[attribute_indices],
            number_selected_rows(user_mask),
        )

    def _count_value_people(self, attribute_indices: np.ndarray, row_count: int) -> np.ndarray:
        """A lower bound on each attribute value's people, which is exact if the sample is everyone.

        It reaches 2 whenever the true count does, since the counts name an item's only person.
        """
        item_people = self.counts.get_item_column("trained_people")
        single_items = np.flatnonzero(item_people == 1)
        people = np.append(
            self.visitors["person"].to_numpy()[self.interactions.visitor_indices],
            self.counts.get_item_column("person_sums")[single_items],
        )
        items = np.append(self.interactions.item_indices, single_items)
        person_codes = np.where(people < 0, NO_PERSON, encode_integers(people))
        counts = count_attribute_people(person_codes, items, attribute_indices, row_count)
        # In ascending order, so that the last assignment to a value is its maximum.
        shared_items = np.flatnonzero(item_people > 1)
        shared_items = shared_items[item_people[shared_items].argsort()]
        max_counts = np.zeros_like(counts)
        max_counts[attribute_indices[shared_items]] = item_people[shared_items, None]
        return np.maximum(counts, max_counts)
