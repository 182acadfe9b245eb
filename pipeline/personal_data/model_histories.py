"""What the retained models store about one person."""

from typing import Any

import msgspec

from ...catalogue.item_store import IDS_INDEX
from ...core.errors import BundleError
from ...recommender.bundle.bundle import ITEMS_DIRECTORY
from ...recommender.bundle.editor import BundleEditor
from ...recommender.bundle.registry import Registry
from ...recommender.bundle.stored_users import read_users


class ModelHistories(msgspec.Struct):
    """Each list has one element for each of the person's accounts in the model."""

    version: str
    histories: list[list[str]] | None  # componentIds, oldest first; None if the model is corrupt
    compared: list[list[str]] = []  # componentIds
    requirements: list[dict[str, Any]] = []  # the latest `application` fields


def read_model_histories(registry: Registry, pseudonyms: list[str]) -> list[ModelHistories]:
    """One entry for each retained version, oldest first."""
    return [
        _read_model(version.version, registry.get_bundle_uri(version), pseudonyms)
        for version in registry.list_versions()
    ]


def _read_model(version: str, bundle_uri: str, pseudonyms: list[str]) -> ModelHistories:
    """Reads into memory, since a download would leave every user's history in a temporary file."""
    try:
        bundle = BundleEditor(bundle_uri, target_uri="")
        if not (users := read_users(bundle, pseudonyms)):
            return ModelHistories(version, [])
        component_ids = bundle.read_strings(ITEMS_DIRECTORY, IDS_INDEX)
    except BundleError:
        return ModelHistories(version, None)
    return ModelHistories(
        version,
        [component_ids.take(user.viewed_rows).to_pylist() for user in users],
        [sorted(component_ids.take(user.compared_rows).to_pylist()) for user in users],
        [msgspec.json.decode(user.application) for user in users],
    )
