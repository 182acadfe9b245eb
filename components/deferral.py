"""Lets a run succeed with a catalogue alone, until its logs suffice to train the first model.

The step that finds too few events marks its outputs as deferred, and so does every step that needs
them. The mark is a file in the artifact, so it works alike locally, on KFP and on TFX.
"""

from collections.abc import Iterable

from ..core import storage, uris
from ..core.report import Report
from ..recommender.bundle.registry import Registry

_MARKER_FILE = "DEFERRED"


def is_deferred(artifact_uri: str) -> bool:
    return storage.exists(uris.join(artifact_uri, _MARKER_FILE))


def serves_catalogue_alone(registry: Registry) -> bool:
    """False once there is a model: a workspace that then has too few events has lost its logs."""
    state = registry.read_state()
    return state.catalogue is not None and state.live_version is None


def defer_outputs(output_uris: Iterable[str], cause: str = "") -> Report:
    """`cause` is empty if an input was deferred."""
    for uri in output_uris:
        storage.write_bytes(uris.join(uri, _MARKER_FILE), b"")
    notes = [cause, "Until then, search and alternatives are served from the catalogue."]
    return Report("no model yet", notes=notes if cause else [], reusable=False)
