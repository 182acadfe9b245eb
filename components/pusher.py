"""Pusher: makes a blessed bundle live, in the registry and on the endpoint if there is one."""

import msgspec

from ..core import storage, uris
from ..core.errors import ModelRejectedError
from ..core.gcp.clients import GcpSettings
from ..core.report import Report
from ..core.settings import Paths
from ..evaluation.results import ValidationResult
from ..recommender.bundle.manifest import BundleManifest
from ..recommender.bundle.registry import Registry
from ..recommender.bundle.reindexing import reindex_live_model, reindex_treatment
from ..recommender.bundle.settings import RegistrySettings
from ..recommender.model.artifact_layout import FINAL_DIRECTORY, SAVED_MODEL_DIRECTORY
from ..serving.vertex.rollout import Rollout
from ..serving.vertex.settings import EndpointSettings
from .deferral import defer_outputs, is_deferred, serves_catalogue_alone


def pusher(
    *,
    bundle: str,
    blessing: str,
    pushed_model: str,
    paths: Paths,
    registry: RegistrySettings,
    gcp: GcpSettings,
    endpoint: EndpointSettings,
    model: str | None = None,
) -> Report:
    """`model` is copied to `pushed_model`, where TFX looks for the SavedModel."""
    model_registry, bundle_uri = Registry(paths.registry), uris.join(bundle, FINAL_DIRECTORY)
    target: Rollout | Registry
    target = Rollout(paths, gcp, endpoint) if endpoint.name else model_registry
    if is_deferred(blessing):
        _update_live_model(model_registry, target)
        return defer_outputs([pushed_model])
    try:
        result = _require_blessing(blessing)
    except ModelRejectedError:
        _update_live_model(model_registry, target)
        raise
    if model_registry.was_rolled_back(bundle_uri):
        _update_live_model(model_registry, target)
        storage.write_json(uris.join(pushed_model, "pushed.json"), {"pushed_version": None})
        return Report(
            "not pushed, since this model was rolled back",
            notes=["new logs or settings train another; `partrec run --no-cache` pushes this one"],
            metrics={"pushed": 0},
            reusable=False,
        )
    reindex_treatment(model_registry)
    bundle_uri = _select_current_bundle(model_registry, bundle_uri)
    version = target.push(bundle_uri, registry.keep, result.reference_version)
    destination = endpoint.get_resource_name(gcp) if endpoint.name else paths.registry
    if model:
        storage.copy_directory(uris.join(model, SAVED_MODEL_DIRECTORY), pushed_model)
    storage.write_json(
        uris.join(pushed_model, "pushed.json"),
        {"pushed_version": version.version, "pushed_destination": destination},
    )
    endpoint_suffix = f" on endpoint {endpoint.name}" if endpoint.name else ""
    return Report(
        f"version {version.version} is live{endpoint_suffix}",
        fingerprints={"pushed_model": version.version},
    )


def _select_current_bundle(registry: Registry, bundle_uri: str) -> str:
    """After a stock update, a cached `bundle_uri` is the live model with an outdated catalogue.

    The live bundle is then reindexed and returned instead.
    """
    state, manifest = registry.read_state(), BundleManifest.read(bundle_uri)
    is_live = state.live_version and state.live_version.version == manifest.info.version
    if not (is_live and state.catalogue and state.catalogue.version != manifest.catalogue_version):
        return bundle_uri
    reindex_live_model(registry)
    live = registry.list_models()[0]
    return live.bundle_uri if live.bundle_uri and not live.newer_catalogue_uri else bundle_uri


def _update_live_model(registry: Registry, target: Rollout | Registry) -> None:
    """Give the latest catalogue to the model that stays live, or else deploy it alone."""
    is_stale = reindex_live_model(registry) or serves_catalogue_alone(registry)
    if is_stale and isinstance(target, Rollout):
        target.sync()


def _require_blessing(blessing: str) -> ValidationResult:
    try:
        result = ValidationResult.read(blessing)
    except (FileNotFoundError, msgspec.DecodeError):
        raise ModelRejectedError(
            "The new model has no verdict, so it was not pushed; run the evaluator first."
        ) from None
    if not result.blessed:
        reasons = "; ".join(reason.rstrip(".") for reason in result.reasons)
        raise ModelRejectedError(
            f"The new model was refused and not pushed: {reasons}. Any live model stays live."
        )
    return result
