"""Everything that partrec stores about one person."""

from typing import Any

import msgspec

from ...core.settings import Paths
from ...ingest.erasure.tombstones import TombstoneStore
from ...recommender.bundle.registry import Registry
from ...warehouse.integrity import verify_files
from ...warehouse.store import Warehouse
from ..workspace import load_key
from .identification import find_person, mask_first_copies, read_events
from .model_histories import ModelHistories, read_model_histories

# They identify an event in the warehouse and the logs, and contain no personal data.
_INTERNAL_COLUMNS = ("eventId", "sourceId", "sourceLine")


class PersonalExport(msgspec.Struct):
    erased: bool
    account_count: int
    session_count: int
    event_count: int
    events: list[dict[str, Any]]  # oldest first, without null columns
    models: list[ModelHistories]


def export_person(paths: Paths, *, user: str | None, email: str | None) -> PersonalExport:
    """Selects the events that `forget` would remove. Writes nothing."""
    warehouse = Warehouse(paths.warehouse)
    manifest = warehouse.read_manifest()
    key = load_key(paths, manifest)
    tombstones = TombstoneStore(paths, key.fingerprint).load(manifest)
    verify_files(warehouse, manifest, [shard.path for shard in manifest.shards])
    person = find_person(warehouse, manifest, key, tombstones, user=user, email=email)
    events = read_events(warehouse, manifest, person.rows[mask_first_copies(manifest, person.rows)])
    events.sort(key=lambda event: (event["timestamp"], event.get("sourceLine") or 0))
    return PersonalExport(
        erased=person.requested_ids <= tombstones.get_active_ids(),
        account_count=person.account_count,
        session_count=person.session_count,
        event_count=person.event_count,
        events=list(map(_select_columns, events)),
        models=read_model_histories(Registry(paths.registry), person.pseudonyms),
    )


def _select_columns(event: dict[str, Any]) -> dict[str, Any]:
    return {"timestamp": event["timestamp"]} | {
        name: value
        for name, value in event.items()
        if value is not None and name not in _INTERNAL_COLUMNS
    }
