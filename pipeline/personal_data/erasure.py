"""Erasing a person from everything that partrec has stored."""

from collections import defaultdict
from dataclasses import dataclass

from ...analytics.dashboard.paths import delete_dashboard
from ...core import storage
from ...core.component_lists import parse_component_ids
from ...core.errors import PartrecError
from ...core.event_types import EventType
from ...core.events import COMPONENT_ROLES
from ...core.gcp.clients import CloudError
from ...core.settings import Paths
from ...ingest.erasure.id_search import NULL_HASH, USER_ID
from ...ingest.erasure.shard_erasure import erase_stored_rows
from ...ingest.erasure.tombstones import TombstoneStore
from ...recommender.bundle.registry import Registry
from ...serving.vertex.rollout import Rollout
from ...warehouse.bigquery.loading import erase_from_bigquery
from ...warehouse.bigquery.reading import get_exports_uri
from ...warehouse.manifest import ErasedIds, WarehouseManifest
from ...warehouse.recovery import discard_corrupt_files
from ...warehouse.store import Warehouse
from ..config.settings import Settings
from ..runs.aggregates import remove_stale_aggregates
from ..runs.records import CorruptRecord, RunStore
from ..workspace import load_key, lock_workspace, require_known_formats
from .identification import Person, find_person, get_session_hashes, mask_first_copies, read_events
from .model_histories import read_model_histories


@dataclass(frozen=True)
class ErasureResult:
    person: Person
    history_count: int  # across all retained models
    artifact_count: int
    warnings: list[str]  # about corrupt files


@dataclass(frozen=True)
class ErasurePreview:
    person: Person
    history_count: int
    corrupt_file_count: int  # in the warehouse
    corrupt_versions: list[str]


def preview_erasure(paths: Paths, *, user: str | None, email: str | None) -> ErasurePreview:
    """Count what `erase_user` would remove. Writes nothing."""
    require_known_formats(paths)
    warehouse = Warehouse(paths.warehouse)
    manifest = warehouse.read_manifest()
    key = load_key(paths, manifest)
    tombstones = TombstoneStore(paths, key.fingerprint).load(manifest)
    file_count = len(manifest.list_paths())
    discard_corrupt_files(warehouse, manifest)  # from this copy of the manifest only
    person = find_person(warehouse, manifest, key, tombstones, user=user, email=email)
    models = read_model_histories(Registry(paths.registry), person.pseudonyms)
    return ErasurePreview(
        person,
        sum(len(model.histories or ()) for model in models),
        file_count - len(manifest.list_paths()),
        [model.version for model in models if model.histories is None],
    )


def erase_user(
    settings: Settings, *, user: str | None = None, email: str | None = None
) -> ErasureResult:
    """Erase the person with this user id or e-mail address, and exclude them from later loads.

    Only the warehouse links an address to a user id, and any run applies new tombstones to it.
    The steps that need this link therefore precede writing the tombstones and the manifest, so an
    interrupted erasure is safe to repeat.
    """
    paths = settings.paths
    warehouse = Warehouse(paths.warehouse)
    registry, run_store = Registry(paths.registry), RunStore(paths.runs)
    with lock_workspace(paths):
        require_known_formats(paths)
        manifest = warehouse.read_manifest()
        key = load_key(paths, manifest)
        store = TombstoneStore(paths, key.fingerprint)
        tombstones = store.load(manifest)
        warnings = discard_corrupt_files(warehouse, manifest)
        if warnings and not user:
            warnings.append(
                "The discarded files may have been the only link from --email to an account; "
                "if the person has an account, also run `partrec forget --user ID`."
            )
        person = find_person(warehouse, manifest, key, tombstones, user=user, email=email)

        first_pass = registry.erase_users(
            person.pseudonyms, _list_anonymous_visits(warehouse, manifest, person)
        )
        artifact_count = run_store.remove_all_artifacts()
        storage.remove(paths.staging)
        store.add(tombstones | person.tombstones)
        if manifest.tombstone_digest == tombstones.compute_digest():
            manifest.tombstone_digest = (tombstones | person.tombstones).compute_digest()
        manifest.key_fingerprint = key.fingerprint
        manifest.erased_ids = ErasedIds(
            manifest.erased_ids.identities | person.tombstones.identities,
            manifest.erased_ids.linked_ids | person.tombstones.linked_ids,
        )
        erase_stored_rows(warehouse, manifest, person.rows)
        warehouse.publish_manifest(manifest, keep_previous=False)

        # A cloud run takes no lock. It fails from now on, but may already have written outputs.
        artifact_count += run_store.remove_all_artifacts()
        second_pass = registry.erase_users(person.pseudonyms)
        delete_dashboard(paths)
        remove_stale_aggregates(paths)
        storage.remove(get_exports_uri(paths))
        warnings += [
            run.message for run in run_store.read_records() if isinstance(run, CorruptRecord)
        ]
        if removed_versions := [*first_pass.removed_versions, *second_pass.removed_versions]:
            warnings.append(_describe_removed_models(paths, removed_versions))
        try:
            _update_cloud_copies(settings)
        except CloudError as error:  # a retry would not reproduce the warnings
            raise CloudError(" ".join([*warnings, str(error)])) from None
    history_count = first_pass.history_count + second_pass.history_count
    return ErasureResult(person, history_count, artifact_count, warnings)


def _list_anonymous_visits(
    warehouse: Warehouse, manifest: WarehouseManifest, person: Person
) -> list[list[str]]:
    """Return each session's component ids from events without a user id, except impressions.

    Models store these visits without a pseudonym, so they can be matched only by content.
    """
    rows = person.rows[mask_first_copies(manifest, person.rows)]
    rows = rows[rows[USER_ID] == NULL_HASH]
    id_columns = [f"{role}_componentId" for role in COMPONENT_ROLES]
    events = read_events(warehouse, manifest, rows, [*id_columns, "eventType", "componentIds"])
    visits: dict[int, set[str]] = defaultdict(set)
    for session, event in zip(get_session_hashes(rows, person.tombstones), events, strict=True):
        if (event.get("eventType") or "").upper() != EventType.IMPRESSION.name:
            visits[session].update(filter(None, map(event.get, id_columns)))
            visits[session].update(parse_component_ids(event.get("componentIds") or ""))
    return [sorted(component_ids) for component_ids in visits.values() if component_ids]


def _describe_removed_models(paths: Paths, removed_versions: list[str]) -> str:
    active_versions = [
        version for version in Registry(paths.registry).list_versions() if not version.rolled_back
    ]
    outcome = (
        f"Model {active_versions[-1].version} is live, and a running server switches to it."
        if active_versions
        else "No model is live: a running server treats every user as unknown, and none can "
        "start until `partrec run` has pushed a model."
    )
    return (
        f"Corruption prevented erasure, so deleted model {', '.join(removed_versions)}. {outcome}"
    )


def _update_cloud_copies(settings: Settings) -> None:
    """Propagate the erasure to BigQuery and Vertex. A failure in one does not skip the other."""
    paths, gcp, failures = settings.paths, settings.gcp, []
    for is_configured, update_copy in (
        (settings.bigquery.dataset, lambda: erase_from_bigquery(paths, gcp, settings.bigquery)),
        (settings.endpoint.name, lambda: Rollout(paths, gcp, settings.endpoint).sync()),
    ):
        try:
            if is_configured:
                update_copy()
        except PartrecError as error:
            failures.append(str(error))
    if failures:
        raise CloudError(" ".join([*failures, "The erasure is not complete until it is repeated."]))
