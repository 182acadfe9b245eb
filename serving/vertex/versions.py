"""The model's versions in Vertex's Model Registry. Each contains a copy of one release."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from ...catalogue.manifest import CATALOGUE_MANIFEST, CatalogueManifest
from ...core import storage, uris
from ...core.digest import compute_digest
from ...core.errors import SettingsError
from ...core.experiments import Experiment
from ...core.gcp import vertex
from ...core.gcp.clients import CloudError, GcpSettings, translate_api_errors
from ...core.settings import Paths
from ...recommender.bundle.manifest import BundleManifest
from ...recommender.bundle.registry import Treatment
from .calls import Resource, call_api, import_api_errors, list_resources
from .settings import EndpointSettings

_DEFAULT_ALIAS = "default"
_CATALOGUE_PREFIX = "catalogue-"
_REGISTRY_LABEL = "partrec-registry"
_CONTENT_LABEL = "partrec-content"
_CONTAINER_LABEL = "partrec-container"


@dataclass(frozen=True)
class Release:
    """A bundle to serve or, before the first model, a catalogue version.

    Erasing a user changes its `content_digest` but not its `name`. A traffic split is not sticky,
    so during an experiment one release has both arms.
    """

    uri: str
    name: str
    content_digest: str
    experiment: Experiment | None = None
    treatment_uri: str | None = None  # None for popularity, or if the version is `name`

    @classmethod
    def read(cls, uri: str) -> "Release":
        if storage.exists(uris.join(uri, CATALOGUE_MANIFEST)):
            version = CatalogueManifest.read(uri).version
            return cls(uri, _CATALOGUE_PREFIX + version, version)
        manifest = BundleManifest.read(uri)
        return cls(uri, manifest.info.version, compute_digest(sorted(manifest.checksums.items())))

    def with_treatment(self, treatment: Treatment | None) -> "Release":
        if treatment is None:
            return self
        experiment, location = treatment
        uri = location and location.bundle_uri
        other = Release.read(uri) if uri and experiment.treatment_version != self.name else None
        return replace(
            self,
            content_digest=compute_digest(
                self.content_digest, experiment.salt, other and other.content_digest
            ),
            experiment=experiment,
            treatment_uri=other.uri if other else None,
        )


@dataclass(frozen=True)
class ModelVersion:
    id: str
    name: str  # the version in partrec's registry
    content_digest: str
    container_digest: str
    is_default: bool

    @property
    def model_version(self) -> str | None:
        """As in its predictions: None if it is a catalogue without a model."""
        return None if self.name.startswith(_CATALOGUE_PREFIX) else self.name


class ModelVersions(Resource):
    def __init__(self, paths: Paths, gcp: GcpSettings, settings: EndpointSettings) -> None:
        super().__init__(
            vertex.create_vertex_client("Model", gcp), f"{gcp.parent}/models/{settings.name}"
        )
        self._parent, self._model_id, self._registry_uri = gcp.parent, settings.name, paths.registry
        self._container_spec = {
            "image_uri": settings.image,
            "args": list(settings.options),  # appended to the image's entry point
            # Visible to every viewer of the model, so it contains the key's URI and not the key.
            "env": [{"name": "PARTREC_KEY_FILE", "value": paths.key}],
            "ports": [{"container_port": 8080}],
            "predict_route": "/predict",
            "health_route": "/health",
        }

    def get_resource_name(self, version: ModelVersion) -> str:
        return f"{self.name}@{version.id}"

    def list_versions(self) -> list[ModelVersion]:
        """List the versions, oldest first. Raise if any was uploaded from another registry."""
        with translate_api_errors(f"list the versions of {self.name}"):
            try:
                models = list_resources(self.client.list_model_versions, "models", name=self.name)
            except import_api_errors().NotFound:
                return []
        if any(
            model.labels.get(_REGISTRY_LABEL) != compute_digest(self._registry_uri)
            for model in models
        ):
            raise SettingsError(
                f"Vertex's model {self._model_id} has versions that were not uploaded from "
                f"{self._registry_uri}; choose another endpoint.name."
            )
        return sorted(map(_parse_version, models), key=lambda version: int(version.id))

    def upload_release(self, release: Release, artifact_uri: str) -> ModelVersion:
        """Return the version with `release` and the configured container; upload it if absent."""
        container_digest = compute_digest(self._container_spec)
        labels = {
            _REGISTRY_LABEL: compute_digest(self._registry_uri),
            _CONTENT_LABEL: release.content_digest,
            _CONTAINER_LABEL: container_digest,
        }
        model = {
            "display_name": self._model_id,
            "version_description": release.name,
            "artifact_uri": artifact_uri,
            "container_spec": self._container_spec,
            "labels": labels,
        }

        def find_version(versions: list[ModelVersion]) -> ModelVersion | None:
            key = release.content_digest, container_digest
            return next(
                (v for v in versions if (v.content_digest, v.container_digest) == key), None
            )

        def build_request() -> dict[str, Any] | None:
            if find_version(versions := self.list_versions()):
                return None
            target = {"parent_model": self.name} if versions else {"model_id": self._model_id}
            return {"parent": self._parent, "model": model, **target}

        self.run_operation(
            f"upload version {release.name}", self.client.upload_model, build_request
        )
        if version := find_version(self.list_versions()):
            return version
        raise CloudError(f"Version {release.name} was deleted from Vertex concurrently; try again.")

    def set_default(self, version: ModelVersion) -> None:
        if not version.is_default:
            with translate_api_errors(f"make version {version.name} the model's default"):
                merge = self.client.merge_version_aliases
                call_api(
                    merge, name=self.get_resource_name(version), version_aliases=[_DEFAULT_ALIAS]
                )

    def prune_versions(
        self, deployed_ids: Collection[str], content_digests: Collection[str]
    ) -> None:
        """Delete all versions except `deployed_ids` and one for each of `content_digests`."""
        self.wait_for_pending_operations()
        versions = self.list_versions()
        retained = [version for version in versions if version.id in deployed_ids]
        for version in versions:
            if version.content_digest in content_digests and all(
                version.content_digest != v.content_digest for v in retained
            ):
                retained.append(version)
        unused = [version for version in versions if version not in retained]
        if unused and not retained:  # the last version is deleted only with its model
            self._delete_resource(self.name, self.client.delete_model, unused)
            return
        for version in unused:
            if version.is_default:
                self.set_default(retained[0])
            self._delete_resource(
                self.get_resource_name(version), self.client.delete_model_version, [version]
            )

    def _delete_resource(
        self, name: str, method: Callable[..., Any], versions: list[ModelVersion]
    ) -> None:
        def build_request() -> dict[str, Any] | None:
            existing_ids = {version.id for version in self.list_versions()}
            return (
                {"name": name} if any(version.id in existing_ids for version in versions) else None
            )

        self.run_operation(f"delete {name}", method, build_request)


def _parse_version(model: Any) -> ModelVersion:
    content_digest, container_digest = model.labels[_CONTENT_LABEL], model.labels[_CONTAINER_LABEL]
    is_default = _DEFAULT_ALIAS in model.version_aliases
    return ModelVersion(
        model.version_id, model.version_description, content_digest, container_digest, is_default
    )
