"""Changes the live model on the endpoint and in the registry together.

The registry is the source of truth. A model is committed to it only after the endpoint has served
the model and passed a check. Every change, successful or not, ends by reconciling Vertex with the
registry. Attempts are stateless: each reads Vertex's state and performs only the missing steps.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...core.errors import BundleError, PartrecError, describe_failure
from ...core.gcp.clients import CloudError, GcpSettings
from ...core.settings import Paths
from ...recommender.bundle.experiments import export_experiment
from ...recommender.bundle.registry import ModelLocation, Registry, Treatment
from ...recommender.bundle.registry_state import RegistryVersion
from ...recommender.bundle.stored_provenance import find_incompatibility
from .deployments import Deployment, Deployments
from .predictions import PredictionClient
from .settings import EndpointSettings
from .versions import ModelVersion, ModelVersions, Release

log = logging.getLogger(__name__)

_SYNC_COMMAND = "`partrec endpoint --sync`"


class Rollout:
    def __init__(self, paths: Paths, gcp: GcpSettings, settings: EndpointSettings) -> None:
        settings.require_deployable(paths, gcp)
        self._settings = settings
        self._registry = Registry(paths.registry)
        self._versions = ModelVersions(paths, gcp, settings)
        self._deployments = Deployments(gcp, settings)
        self._predictions = PredictionClient(gcp, settings)

    def push(self, bundle: str, keep: int, reference_version: str | None = None) -> RegistryVersion:
        """Make `bundle` live, with the currently configured image and machines."""
        treatment = self._prepare_treatment()
        treatment_uri = treatment and treatment.location and treatment.location.bundle_uri
        if treatment_uri and find_incompatibility(treatment_uri, bundle):
            treatment = None  # the registry's push stops the experiment
        release = Release.read(bundle).with_treatment(treatment)

        def serve_version() -> ModelVersion:
            version = self._upload_release(release)
            deployment = self._deploy_version(version)
            self._shift_traffic(deployment, version, release, self._settings.canary_percent)
            return version

        return self._change_live_version(
            serve_version, lambda: self._registry.push(bundle, keep, reference_version)
        )

    def rollback(self) -> RegistryVersion:
        """Make the previous version live, with its original image and without a canary."""
        active_uris = self._registry.list_active_uris()
        if len(active_uris) < 2:
            return self._registry.rollback()  # raises, with the reason
        release = self._prepare_release(rolls_back=True)
        return self._change_live_version(
            lambda: self._serve_release(release), self._registry.rollback
        )

    def sync(self) -> None:
        """Serve only the registry's live model, and delete versions that the registry lacks."""
        self._reconcile_endpoint()
        if not self._list_active_uris() and (deployed := self.list_deployed_versions()):
            raise CloudError(
                f"{self._registry.uri} has no model, so version {deployed[0][1].name} was left "
                "serving; restore the registry, or push a model with `partrec run --no-cache`."
            )

    def list_deployed_versions(self) -> list[tuple[Deployment, ModelVersion]]:
        deployments = self._deployments.list_deployments()
        versions = {version.id: version for version in self._versions.list_versions()}
        return [
            (deployment, versions[deployment.version_id])
            for deployment in deployments
            if deployment.version_id in versions
        ]

    def is_in_sync(self) -> bool:
        """Return whether only the live model is deployed, at 100%, with the latest catalogue."""
        treatment = self._registry.find_treatment()
        if self._registry.get_live_uri():
            arms = self._registry.list_models()[0], treatment and treatment.location
            if any(arm and arm.newer_catalogue_uri for arm in arms):
                return False
        expected = [
            (Release.read(uri).with_treatment(treatment).content_digest, 100)
            for uri in self._list_active_uris()[:1]
        ]
        return expected == [
            (version.content_digest, each.traffic_percent)
            for each, version in self.list_deployed_versions()
        ]

    def _change_live_version(
        self,
        serve_version: Callable[[], ModelVersion],
        commit_version: Callable[[], RegistryVersion],
    ) -> RegistryVersion:
        self._check_ownership()
        try:
            served_version = serve_version()
            live_version = commit_version()
        except BaseException as error:
            self._revert_endpoint(error)
            raise
        try:
            self._versions.set_default(served_version)
            self._reconcile_endpoint()
        except PartrecError as error:
            raise CloudError(
                f"Version {live_version.version} is live, but cleanup failed; "
                f"run {_SYNC_COMMAND}. {error}"
            ) from None
        return live_version

    def _reconcile_endpoint(self) -> None:
        """Make Vertex match the registry.

        An empty registry leaves the traffic unchanged: it may have been deleted by accident.
        """
        self._check_ownership()
        while True:
            release = self._prepare_release() if self._list_active_uris() else None
            active_uris, treatment = self._list_active_uris(), self._registry.find_treatment()
            try:
                if release:
                    self._versions.set_default(self._serve_release(release))
            finally:
                self._delete_unused_resources(active_uris, treatment)
            # Repeat if a concurrent command changed the registry: this pass may have undone it.
            latest = self._list_active_uris(), self._registry.find_treatment()
            if latest == (active_uris, treatment):
                live = [Release.read(uri).with_treatment(treatment) for uri in active_uris[:1]]
                if live == ([release] if release else []):
                    return

    def _prepare_release(self, rolls_back: bool = False) -> Release:
        """Return the release that is live, now or after a rollback.

        Vertex serves a copy of the bundle only, so it is first reindexed with the latest catalogue.
        """
        index = int(rolls_back)
        self._reindex_model(self._registry.list_models()[index])
        state = self._registry.read_state()
        has_experiment = (state.with_rollback() if rolls_back else state).running_experiment
        treatment = self._prepare_treatment() if has_experiment else None
        return Release.read(self._list_active_uris()[index]).with_treatment(treatment)

    def _prepare_treatment(self) -> Treatment | None:
        if (treatment := self._registry.find_treatment()) and treatment.location:
            self._reindex_model(treatment.location)
        return self._registry.find_treatment()

    def _reindex_model(self, model: ModelLocation) -> None:
        if model.newer_catalogue_uri:
            from ...recommender.bundle.reindexing import reindex_model  # Faiss is slow to import

            reindex_model(self._registry, model)

    def _check_ownership(self) -> None:
        """Raise on an unknown registry format, or on Vertex resources of another workspace."""
        self._registry.require_known_formats()
        self._deployments.list_deployments()
        self._versions.list_versions()

    def _revert_endpoint(self, error: BaseException) -> None:
        log.warning("reverting to the registry's live model")
        try:
            self._reconcile_endpoint()
        except (PartrecError, OSError):
            cause = describe_failure(error) if isinstance(error, Exception) else "Stopped."
            raise CloudError(f"{cause} Reverting also failed; run {_SYNC_COMMAND}.") from None

    def _serve_release(self, release: Release) -> ModelVersion:
        """Route all traffic to `release`, reusing its version and deployment if they exist."""
        matches = [
            pair
            for pair in self.list_deployed_versions()
            if pair[1].content_digest == release.content_digest
        ]
        if matches:
            # If the bundle is deployed with two images, the default version passed its check.
            deployment, version = max(
                matches, key=lambda pair: (pair[1].is_default, pair[0].traffic_percent)
            )
        else:
            uploaded = [
                each
                for each in self._versions.list_versions()
                if each.content_digest == release.content_digest
            ]
            version = uploaded[0] if uploaded else self._upload_release(release)
            deployment = self._deploy_version(version)
        if deployment.traffic_percent < 100:
            self._shift_traffic(
                deployment, version, release, canary_percent=0, assume_previous_unhealthy=True
            )
        return version

    def _upload_release(self, release: Release) -> ModelVersion:
        log.info("uploading version %s to Vertex", release.name)
        if release.experiment is None:
            return self._versions.upload_release(release, release.uri)
        bundle_uris = list(filter(None, (release.treatment_uri, release.uri)))
        with export_experiment(self._registry, release.experiment, bundle_uris) as uri:
            return self._versions.upload_release(release, uri)

    def _deploy_version(self, version: ModelVersion) -> Deployment:
        log.info("deploying version %s, which can take half an hour", version.name)
        return self._deployments.deploy_version(
            version.id, self._versions.get_resource_name(version), version.name
        )

    def _shift_traffic(
        self,
        deployment: Deployment,
        version: ModelVersion,
        release: Release,
        canary_percent: int,
        *,
        assume_previous_unhealthy: bool = False,
    ) -> None:
        """Route all traffic to `deployment` and check it. Restore the previous split on failure."""
        previous_split = self._deployments.get_traffic_split()
        previous_id = max(
            previous_split.keys() - {deployment.id}, key=previous_split.__getitem__, default=None
        )
        check_deployment = partial(
            self._predictions.check_deployment, deployment.id, version, release.experiment
        )
        try:
            # An error does not identify its deployment, so a failing one would fail the canary.
            is_previous_healthy = (
                bool(previous_id)
                and not assume_previous_unhealthy
                and self._predictions.is_healthy()
            )
            if canary_percent and previous_id and is_previous_healthy:
                log.info("sending %d%% of the traffic to version %s", canary_percent, version.name)
                self._deployments.set_traffic_split(
                    {previous_id: 100 - canary_percent, deployment.id: canary_percent}
                )
                check_deployment(canary_percent, self._settings.canary_minutes)
            self._deployments.set_traffic_split({deployment.id: 100})
            if previous_id and not is_previous_healthy:
                self._predictions.wait_until_routed(deployment.id)
            check_deployment(100)
        except BaseException:
            with suppress(CloudError):  # report the original error
                self._deployments.set_traffic_split(previous_split)
            raise

    def _delete_unused_resources(self, active_uris: list[str], treatment: Treatment | None) -> None:
        self._deployments.undeploy_idle()
        content_digests = set()
        for uri in active_uris:
            with suppress(BundleError):  # a corrupt bundle cannot be a rollback target
                release = Release.read(uri)
                content_digests.add(release.content_digest)
                content_digests.add(release.with_treatment(treatment).content_digest)
        deployed_ids = {
            deployment.version_id for deployment in self._deployments.list_deployments()
        }
        self._versions.prune_versions(deployed_ids, content_digests)

    def _list_active_uris(self) -> list[str]:
        """The active bundles, or else the catalogue, unless it would replace a deployed model."""
        state = self._registry.read_state()
        if state.live_version or not state.catalogue:
            return self._registry.list_active_uris(state)
        if any(version.model_version for _, version in self.list_deployed_versions()):
            return []
        return [self._registry.get_catalogue_uri(state.catalogue)]
