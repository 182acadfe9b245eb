"""Polls the registry and swaps the live model and the experiment into a running server."""

import logging
import os
import shutil
import threading
import time
from pathlib import Path

from filelock import FileLock

from ..core import storage, uris
from ..core.digest import compute_digest
from ..core.errors import PartrecError
from ..core.pseudonyms import Key
from ..recommender.bundle.registry import ModelLocation, Registry, Treatment
from ..recommender.bundle.registry_state import RegistryState
from ..recommender.bundle.resolution import list_models
from ..recommender.recommender import Recommender
from .metrics import Metrics

RETRY_INTERVAL_SECONDS = 30.0
log = logging.getLogger(__name__)


class ModelWatcher:
    """`current` is replaced atomically, so a request uses one model from start to finish.

    All workers of a server use the same `temp_directory`, so a remote bundle is downloaded once.
    """

    def __init__(
        self, source: str, key: Key | None, temp_directory: Path, metrics: Metrics
    ) -> None:
        self.current: Recommender | None = None
        self.error_message = "The model is still loading."
        self._source, self._key, self._metrics = source, key, metrics
        self._temp_directory = temp_directory
        self._download_directory = temp_directory / "downloads"
        self._download_lock = FileLock(f"{self._download_directory}.lock")
        self._listed_state: RegistryState | None = None
        self._locations: list[ModelLocation] = []  # of `_listed_state`
        self._loaded_location: ModelLocation | None = None
        # The registry's erasure count when it last listed `_loaded_location`.
        self._erasure_count = 0
        self._retry_times: dict[ModelLocation, float] = {}
        self._live: Recommender | None = None  # `current`, without the experiment
        self._treatment: Treatment | None = None  # of `_listed_state`
        self._loaded_treatment: Treatment | None = None
        self._treatment_model: Recommender | None = None

    def count_ready_workers(self) -> int:
        return len(list(self._temp_directory.glob("ready-*")))

    def poll_registry(self, poll_seconds: float, stop: threading.Event) -> None:
        while True:
            try:
                self.refresh_model()
            except Exception as error:  # each storage client has its own exception types
                self._report_error(f"Cannot read {self._source}: {error}")
            if stop.wait(poll_seconds):
                return

    def refresh_model(self) -> None:
        """Load the live version or, if that fails, the latest previous version that is valid."""
        registry = Registry(self._source)
        state = registry.read_state()
        erasure_count, has_changed = state.erasure_count, state != self._listed_state
        try:
            if has_changed:  # listing reads every bundle's manifest
                self._listed_state, self._locations, self._treatment = None, [], None
                self._treatment = registry.find_treatment(state)
                self._listed_state, self._locations = state, list_models(self._source, state)
            self._refresh_treatment()  # first, so that a new worker starts with both arms
            self._load_latest_valid(self._locations)
        finally:
            if self._loaded_treatment != self._treatment:  # it may contain an erased user
                self._set_treatment(None, None)
            bundle_uris = {location.bundle_uri for location in self._locations}
            if self._loaded_location and self._loaded_location.bundle_uri in bundle_uris:
                self._erasure_count = erasure_count
            elif self._live and erasure_count != self._erasure_count:
                # No model from after the erasure could be loaded, and this one has the history.
                self._set_live(self._live.without_users())
                self._erasure_count = erasure_count
                log.error("A user was erased, so all users are unknown until a model is pushed.")
            if has_changed and not uris.is_local(self._source):  # one may contain an erased user
                with self._download_lock:
                    self._prune_downloads(self._locations)

    def _refresh_treatment(self) -> None:
        """While the treatment's model cannot be loaded, visitors are outside the experiment."""
        if (treatment := self._treatment) == self._loaded_treatment:
            return
        if not (treatment and treatment.location):
            self._set_treatment(treatment, None)
        elif model := self._try_load(treatment.location, "the experiment's model"):
            self._set_treatment(treatment, model)
            model.prefault_pages()
            log.info("Serving model %s in an experiment", model.model_version)

    def _set_treatment(self, treatment: Treatment | None, model: Recommender | None) -> None:
        self._loaded_treatment, self._treatment_model = treatment, model
        if self._live:
            self._set_live(self._live)

    def _set_live(self, model: Recommender) -> None:
        experiment = self._loaded_treatment.experiment if self._loaded_treatment else None
        self._live, self.current = model, model.with_experiment(experiment, self._treatment_model)

    def _load_latest_valid(self, locations: list[ModelLocation]) -> None:
        for location in locations:
            if location == self._loaded_location or self._load_version(location):
                return

    def _try_load(self, location: ModelLocation, subject: str) -> Recommender | None:
        """None if loading fails, and for RETRY_INTERVAL_SECONDS afterwards."""
        now = time.monotonic()
        self._retry_times = {each: due for each, due in self._retry_times.items() if due > now}
        if location in self._retry_times:
            return None
        try:
            return self._load_recommender(location)
        except (PartrecError, OSError) as error:
            self._retry_times[location] = time.monotonic() + RETRY_INTERVAL_SECONDS
            self._metrics.model_loads.labels("refused").inc()
            self._report_error(f"Cannot load {subject}: {error}")
            return None

    def _load_version(self, location: ModelLocation) -> bool:
        if (recommender := self._try_load(location, "a model")) is None:
            return False
        if self._live:  # releases the previous mappings first, so that memory does not double
            self._set_live(recommender)
        # Avoids page faults during requests, and keeps resident memory constant.
        recommender.prefault_pages()
        self._set_live(recommender)
        self._loaded_location = location
        (self._temp_directory / f"ready-{os.getpid()}").touch()
        self._metrics.model_loads.labels("loaded").inc()
        if recommender.bundle:
            self._metrics.trained_through.set(recommender.info.trained_through.timestamp())
            log.info("Serving model %s", recommender.model_version)
        else:
            log.info("Serving catalogue %s, without a model", recommender.catalogue.version)
        return True

    def _load_recommender(self, location: ModelLocation) -> Recommender:
        if uris.is_local(self._source):
            return Recommender.load_from(location, self._key)
        directories = self._get_download_directories(location)
        with self._download_lock:
            # Other workers may still have to load the live model.
            self._prune_downloads([location, *self._locations[:1]])
            try:
                for uri, directory in directories.items():
                    if not directory.exists():
                        storage.copy_directory(uri, str(directory))
                local_location = ModelLocation(*(uri and str(directories[uri]) for uri in location))
                return Recommender.load_from(local_location, self._key)
            except BaseException:
                shutil.rmtree(self._download_directory, ignore_errors=True)
                raise

    def _prune_downloads(self, locations: list[ModelLocation]) -> None:
        """Retain only `locations` and the treatment. The caller holds `_download_lock`."""
        retained = {
            directory
            for location in filter(None, [*locations, self._treatment and self._treatment.location])
            for directory in self._get_download_directories(location).values()
        }
        # Unlinking a file does not invalidate its memory mappings.
        for directory in {*self._download_directory.glob("*")} - retained:
            shutil.rmtree(directory)

    def _get_download_directories(self, location: ModelLocation) -> dict[str, Path]:
        return {uri: self._download_directory / compute_digest(uri) for uri in location if uri}

    def _report_error(self, message: str) -> None:
        if message != self.error_message:
            log.error("%s", message)
        self.error_message = message
