"""Reads a bundle's Provenance by its stored names, since the class would import NumPy and Arrow."""

from contextlib import suppress
from typing import Any

import msgspec

from ...core import storage, uris
from ...core.digest import compute_digest
from ...core.errors import BundleError
from .manifest import BundleManifest

_PROVENANCE_PATH = ("factors", "provenance.json")
_TRAINING_ID_FIELDS = ("recipe", "newest_view", "views")


def read_training_id(bundle_uri: str) -> str | None:
    """A digest of a model's training data and settings, independent of the catalogue."""
    with suppress(BundleError, FileNotFoundError, msgspec.DecodeError):
        values = list(map(_read_provenance(bundle_uri).get, _TRAINING_ID_FIELDS))
        return compute_digest(values, BundleManifest.read(bundle_uri).index_settings)
    return None


def find_incompatibility(bundle_uri: str, live_uri: str) -> str | None:
    """Why the model at `bundle_uri` must not be served beside the one at `live_uri`."""
    try:
        manifests = [BundleManifest.read(uri) for uri in (bundle_uri, live_uri)]
        minimums = [_read_provenance(uri).get("min_people", 0) for uri in (bundle_uri, live_uri)]
    except (BundleError, FileNotFoundError, msgspec.DecodeError):
        return "it or the live model is corrupt"
    if manifests[0].info.key_fingerprint != manifests[1].info.key_fingerprint:
        return "it was built with another key than the live model"
    if minimums[0] < minimums[1]:
        return "it was built with a lower privacy.min_people than the live model"
    return None


def _read_provenance(bundle_uri: str) -> dict[str, Any]:
    return storage.read_json(uris.join(bundle_uri, *_PROVENANCE_PATH), dict)
