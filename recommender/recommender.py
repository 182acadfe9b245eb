"""The prediction API, shared by the server, the command line and the gate."""

import copy
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import msgspec

from ..catalogue.request_values import RequestError
from ..catalogue.served_catalogue import ServedCatalogue
from ..core import storage
from ..core.errors import BundleError
from ..core.experiments import Experiment
from ..core.mmap_arrays import prefault_pages
from ..core.pseudonyms import Key
from ..core.recommendation_ids import TREATMENT_ARM, RequestKind, create_recommendation_id
from .ann.index import PrecomputedScores
from .api import Instance, Prediction, parse_instance
from .bundle.bundle import Bundle
from .bundle.manifest import BundleInfo
from .bundle.registry import ModelLocation, ModelNotFoundError, Registry
from .bundle.resolution import list_models, resolve_workspace
from .model.embeddings import ModelWeights
from .model.ranker import RankerWeights
from .model.ranker_features import CANDIDATE_COUNT
from .query import Query, build_query
from .request_path import execute_query

_BATCH_SIZE = 256


class Recommender:
    """Thread-safe. `bundle` is None if a catalogue is served before the first model.

    During an experiment, the attributes describe the live model.
    """

    def __init__(self, catalogue: ServedCatalogue, bundle: Bundle | None, key: Key | None) -> None:
        self.catalogue, self.bundle, self._key = catalogue, bundle, key
        self.columns = catalogue.columns
        self._applies_requirements = True
        self.model_version = bundle.info.version if bundle else None
        self.experiment: Experiment | None = None
        self._treatment: Recommender | None = None  # None for popularity

    @property
    def info(self) -> BundleInfo:
        return self.require_bundle().info

    @property
    def weights(self) -> ModelWeights:
        return self.require_bundle().weights

    def require_bundle(self) -> Bundle:
        if self.bundle is None:
            raise ModelNotFoundError("There is no model yet; add logs, and run `partrec run`.")
        return self.bundle

    @classmethod
    def load(cls, source: str | os.PathLike = ".", key: Key | None = None) -> "Recommender":
        """Load the bundle at `source`, or the live model if it is a registry or a workspace.

        A registry's running experiment applies too.
        Requests with a `user_id` need `key`, the logs' pseudonymization key. For a workspace it
        defaults to the workspace's key.
        """
        uri, key = resolve_workspace(os.fspath(source), key)
        registry = Registry(uri)
        state = registry.read_state()  # empty for a bundle
        live = cls.load_from(list_models(uri, state)[0], key)
        if (treatment := registry.find_treatment(state)) is None:
            return live
        experiment, location = treatment
        try:
            model = cls.load_from(location, key) if location else None
        except BundleError as error:
            raise BundleError(
                f"Cannot load version {experiment.treatment_version} for experiment "
                f"{experiment.number}; run `partrec experiment stop`."
            ) from error
        return live.with_experiment(experiment, model)

    @classmethod
    def load_from(cls, location: ModelLocation, key: Key | None) -> "Recommender":
        with ExitStack() as stack:  # mappings stay valid after a download's directory is deleted
            bundle_directory, catalogue_directory = (
                stack.enter_context(storage.open_input_directory(uri)) if uri else None
                for uri in location
            )
            if bundle_directory is None:
                assert catalogue_directory is not None
                return cls(ServedCatalogue.load(catalogue_directory), None, key)
            bundle = Bundle.load(bundle_directory, key, catalogue_directory)
        return cls(bundle.catalogue, bundle, key)

    def prefault_pages(self) -> None:
        """Read every page that requests use. The columns of a replaced catalogue are skipped."""
        prefault_pages(self.catalogue)
        if self.bundle:
            prefault_pages(vars(self.bundle) | {"items": None, "catalogue": None})

    def with_experiment(
        self, experiment: Experiment | None, treatment: "Recommender | None" = None
    ) -> "Recommender":
        """A copy that serves the treatment arm with `treatment`, or else by popularity."""
        recommender = copy.copy(self)
        recommender.experiment, recommender._treatment = experiment, treatment
        return recommender

    def without_users(self) -> "Recommender":
        """A copy that treats every `user_id` as unknown, and has no experiment."""
        bundle = self.bundle and replace(self.bundle, serves_users=False)
        return Recommender(self.catalogue, bundle, self._key)

    def without_requirements(self) -> "Recommender":
        """A copy that ignores users' requirements, so that it is comparable with any baseline."""
        recommender = copy.copy(self)
        recommender._applies_requirements = False
        return recommender

    def with_ranker(self, ranker: RankerWeights | None) -> "Recommender":
        recommender = copy.copy(self)
        recommender.bundle = replace(
            self.require_bundle(), weights=self.weights.with_ranker(ranker)
        )
        return recommender

    def __contains__(self, component_id: str) -> bool:
        """Whether the item with `component_id` may be recommended."""
        store = self.catalogue.store
        return any(row < store.active_item_count for row in store.ids.find_rows(component_id))

    def predict(self, instance: Instance | Mapping[str, Any]) -> Prediction:
        return _answer_query(*self._build_query(instance, pseudonymized=False))

    def predict_many(
        self, instances: Iterable[Instance | Mapping[str, Any]], *, pseudonymized: bool = False
    ) -> list[Prediction]:
        """With `pseudonymized`, each `user_id` is already a pseudonym, as in the warehouse."""
        queries = (self._build_query(instance, pseudonymized) for instance in instances)
        predictions = []
        while batch := deque(itertools.islice(queries, _BATCH_SIZE)):
            live_scores = self._precompute_scores(batch)
            treatment = self._treatment
            treatment_scores = treatment._precompute_scores(batch) if treatment else iter(())
            while batch:
                query, arm = batch.popleft()  # so that its scores are freed after use
                if _uses_precomputed_scores(query):
                    scores = live_scores if query.bundle is self.bundle else treatment_scores
                    query.precomputed_scores = next(scores)
                predictions.append(_answer_query(query, arm))
        return predictions

    def pseudonymize_user_id(self, user_id: str) -> str:
        if self._key is None:
            raise RequestError("`user_id` needs the key, and this model was loaded without one.")
        return self._key.pseudonymize(user_id)

    def _precompute_scores(self, batch: Iterable[tuple[Query, str]]) -> Iterator[PrecomputedScores]:
        """One value for each query of `batch` to this model that uses them."""
        vectors = [
            query.vector
            for query, _ in batch
            if query.bundle is self.bundle
            and query.vector is not None
            and _uses_precomputed_scores(query)
        ]
        if not self.bundle:
            return iter(())
        return self.bundle.index.precompute_scores(vectors, CANDIDATE_COUNT)

    def _build_query(
        self, request: Instance | Mapping[str, Any], pseudonymized: bool
    ) -> tuple[Query, str]:
        """Also return the experiment's field of the `recommendation_id`."""
        fields = msgspec.structs.asdict(request) if isinstance(request, Instance) else request
        instance = parse_instance(fields)
        pseudonym = instance.user_id or None
        if pseudonym and not pseudonymized:
            pseudonym = self.pseudonymize_user_id(pseudonym)
        model, experiment_arm, is_popularity_only = self, "", False
        if self.experiment and (unit := pseudonym or instance.session_id):
            arm = self.experiment.assign_arm(unit)
            experiment_arm = self.experiment.format_arm(arm)
            if arm == TREATMENT_ARM:
                model, is_popularity_only = self._treatment or self, self._treatment is None
        # Both arms apply the live model's requirements, since an earlier version's are outdated.
        application = None
        if pseudonym and self._applies_requirements and self.bundle and self.bundle.serves_users:
            application = self.bundle.users.get_application(pseudonym)
        query = build_query(
            model.catalogue, model.bundle, instance, pseudonym, application, is_popularity_only
        )
        return query, experiment_arm


def _uses_precomputed_scores(query: Query) -> bool:
    """An approximate index precomputes only the ranker's shortlist."""
    if query.vector is None or not query.scans_embeddings:
        return False
    bundle = query.require_bundle()
    is_reranked = query.kind is RequestKind.RECOMMENDATION and bundle.weights.ranker is not None
    return is_reranked or bundle.index.is_exact


def _answer_query(query: Query, experiment_arm: str) -> Prediction:
    prediction = execute_query(query)
    prediction.recommendation_id = create_recommendation_id(
        prediction.model_version, query.kind, experiment_arm, query.instance.placement
    )
    return prediction
