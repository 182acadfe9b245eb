"""Finding one person's events in the warehouse, for `forget` and `export`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.concurrency import map_in_threads
from ...core.errors import SettingsError
from ...core.pseudonyms import Key
from ...ingest.erasure.id_matching import match_rows
from ...ingest.erasure.id_search import (
    IDENTITY_COLUMNS,
    NULL_HASH,
    USER_ID,
    IdScanner,
    collect_hashes,
    match_hashes,
)
from ...ingest.erasure.shard_erasure import create_readers
from ...ingest.erasure.tombstones import Tombstones, hash_pseudonyms
from ...ingest.privacy.placeholder_ids import is_placeholder_id
from ...warehouse.manifest import WarehouseManifest
from ...warehouse.shards import read_shard
from ...warehouse.store import Warehouse


@dataclass(frozen=True)
class Person:
    requested_ids: frozenset[int]  # the hashes of --user and --email
    pseudonyms: list[str]  # of --user, --email and the accounts that use that address
    tombstones: Tombstones  # those that match only this person
    rows: np.ndarray  # ID_ROW, with duplicates; shard_index indexes the manifest's shards
    event_count: int
    account_count: int
    session_count: int
    # Events that have one of the person's ids only because many visitors share it.
    shared_event_count: int


def find_person(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    key: Key,
    stored_tombstones: Tombstones,
    *,
    user: str | None,
    email: str | None,
) -> Person:
    """Raises SettingsError if `user` or `email` is shared by many visitors."""
    pseudonyms_by_option = _pseudonymize_arguments(key, user, email)
    requested_ids = hash_pseudonyms(pseudonyms_by_option.values())
    scanner, readers = IdScanner.create(key), create_readers(warehouse.uri, manifest.shards)

    rows = scanner.scan_shards(readers, requested_ids, IDENTITY_COLUMNS)
    matches = match_rows(rows, Tombstones(requested_ids))
    for option, pseudonym in pseudonyms_by_option.items():
        if hash_pseudonyms([pseudonym]) <= matches.shared_ids:
            raise _create_shared_id_error(option, "is shared by many visitors in the stored events")
    identities = requested_ids | collect_hashes(matches.rows[matches.is_identified], [USER_ID])
    if identities != requested_ids:
        rows = scanner.scan_shards(readers, identities, IDENTITY_COLUMNS)
        matches = match_rows(rows, Tombstones(identities))
        identities -= matches.shared_ids

    tombstones = Tombstones(identities, matches.collect_linked_ids(), stored_tombstones.shared_ids)
    rows = scanner.scan_shards(readers, tombstones.get_active_ids())
    matches = match_rows(rows, tombstones)
    tombstones = matches.mark_shared_ids(tombstones)

    is_first_copy = mask_first_copies(manifest, rows)
    person_rows = matches.rows[matches.is_match]
    # A shared user id in format 1 has no flag, and this scan has too few rows to detect it.
    person_rows[USER_ID][~match_hashes(person_rows, [USER_ID], identities)] = NULL_HASH
    has_shared_id = match_hashes(rows, IDENTITY_COLUMNS, identities) | (
        match_hashes(rows, ["sessionId", "jsessionId"], tombstones.shared_ids)
        & (matches.rows[USER_ID] == NULL_HASH)
    )
    account_pseudonyms = _read_account_pseudonyms(warehouse, manifest, person_rows)
    return Person(
        requested_ids=requested_ids,
        pseudonyms=sorted({*pseudonyms_by_option.values(), *account_pseudonyms}),
        tombstones=tombstones,
        rows=person_rows,
        event_count=int((matches.is_match & is_first_copy).sum()),
        account_count=len(account_pseudonyms),
        session_count=np.count_nonzero(np.unique(get_session_hashes(person_rows, tombstones))),
        shared_event_count=int((has_shared_id & ~matches.is_match & is_first_copy).sum()),
    )


def get_session_hashes(rows: np.ndarray, tombstones: Tombstones) -> np.ndarray:
    """For each row its sessionId, else its jsessionId, else NULL_HASH. Shared ids are skipped."""
    sessions = np.zeros(len(rows), np.uint64)
    for name in ("jsessionId", "sessionId"):
        is_usable = ~match_hashes(rows, [name], {NULL_HASH, *tombstones.shared_ids})
        sessions[is_usable] = rows[name][is_usable]
    return sessions


def read_events(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    rows: np.ndarray,
    columns: list[str] | None = None,
) -> list[dict[str, Any]]:
    """The events of `rows` (ID_ROW, ordered by shard_index), in the same order."""

    def read_shard_events(shard_index: int) -> list[dict[str, Any]]:
        batch = read_shard(warehouse.get_uri(manifest.shards[shard_index].path), columns)
        row_indices = rows["row_index"][rows["shard_index"] == shard_index]
        return batch.take(pa.array(row_indices)).to_pylist()

    chunks = map_in_threads(read_shard_events, np.unique(rows["shard_index"]))
    return [event for chunk in chunks for event in chunk]


def mask_first_copies(manifest: WarehouseManifest, rows: np.ndarray) -> np.ndarray:
    """Mask the `rows` (ID_ROW) that are not duplicates."""
    return np.array([not shard.is_duplicate for shard in manifest.shards], bool)[
        rows["shard_index"]
    ]


def _pseudonymize_arguments(key: Key, user: str | None, email: str | None) -> dict[str, str]:
    """Return the pseudonyms of `user` and `email`, by command-line option."""
    arguments = {"--user": (user or "").strip(), "--email": (email or "").strip().lower()}
    arguments = {option: value for option, value in arguments.items() if value}
    if not arguments:
        raise SettingsError("Specify the person with --user ID or --email ADDRESS.")
    for option, value in arguments.items():
        if is_placeholder_id(value):
            raise _create_shared_id_error(option, "is a placeholder for visitors who have no id")
    return {option: key.pseudonymize(value) for option, value in arguments.items()}


def _create_shared_id_error(option: str, reason: str) -> SettingsError:
    alternative = "--email" if option == "--user" else "--user"
    return SettingsError(
        f"The value of {option} {reason}, so it identifies nobody. Nothing was changed; "
        f"specify the person with {alternative} instead."
    )


def _read_account_pseudonyms(
    warehouse: Warehouse, manifest: WarehouseManifest, rows: np.ndarray
) -> list[str]:
    _, first_indices = np.unique(rows[USER_ID], return_index=True)
    first_rows = rows[np.sort(first_indices)]
    events = read_events(
        warehouse, manifest, first_rows[first_rows[USER_ID] != NULL_HASH], [USER_ID]
    )
    return [event[USER_ID] for event in events]
