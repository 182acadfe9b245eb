"""In-process training on examples from the real pipeline, for comparing variants."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from benchmarks.harness import measure_partrec
from benchmarks.public import (
    AMAZON,
    BenchmarkExample,
    PublicData,
    get_artifact_path,
)
from benchmarks.ranking import ItemEncoder, RankingResult, create_embedding_scorer, rank_targets
from partrec.core.examples import ALL_HISTORIES
from partrec.core.pseudonyms import Key
from partrec.recommender.model.coview_selection import build_coviews
from partrec.recommender.model.coviews import CoViews
from partrec.recommender.model.embeddings import ModelWeights
from partrec.trainer.dataset import Dataset
from partrec.transform.history_reader import HistoryReader


@dataclass(frozen=True)
class Trial:
    public: PublicData
    dataset: Dataset
    catalogue: pa.Table
    users: list[str] | None

    @classmethod
    def prepare(cls, public: PublicData) -> "Trial":
        with tempfile.TemporaryDirectory() as temp_path:
            directory = Path(temp_path)
            public.write_workspace(directory)
            measure_partrec("run", "--until", "transform", cwd=directory)
            examples = get_artifact_path(directory, "transform", "examples")
            sample = HistoryReader.open(examples).read_sample(ALL_HISTORIES)
            # The sample is everyone, and the reader's files are deleted with `directory`.
            dataset = Dataset.read(examples, sample._replace(iterate_others=lambda _: iter(())))
            if public.name not in AMAZON:
                return cls(public, dataset, dataset.items, None)
            key = Key.load(str(directory / "restricted/key"))
            users = [key.pseudonymize(str(number + 1)) for number in range(len(public.sequences))]
            return cls(public, dataset, public.catalogue, users)

    @property
    def item_encoder(self) -> ItemEncoder:
        return ItemEncoder(self.catalogue["componentId"].to_pylist())

    def evaluate(
        self, weights: ModelWeights, examples: Sequence[BenchmarkExample], with_coviews: bool = True
    ) -> RankingResult:
        coviews = self._build_coviews() if with_coviews else None
        return rank_targets(
            create_embedding_scorer(weights, self.catalogue, coviews, self.users),
            examples,
            self.item_encoder,
        )

    def _build_coviews(self) -> CoViews:
        dataset, encoder = self.dataset, self.item_encoder
        catalogue_indices = encoder.encode_ids(dataset.items["componentId"].to_pylist())
        return build_coviews(dataset.counts, dataset.min_people, catalogue_indices, len(encoder))
