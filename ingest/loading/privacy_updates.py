"""Rewriting stored shards after a change to the privacy settings or the redaction rules."""

from collections.abc import Collection, Iterable

from ...core.digest import compute_digest
from ...core.events import PERSONAL_FIELDS
from ...core.gcp.clients import GcpSettings
from ...core.pseudonyms import Key, require_same_pseudonyms
from ...warehouse.integrity import verify_files
from ...warehouse.manifest import LogFile, Shard, WarehouseManifest
from ...warehouse.shards import read_shard, write_shard
from ...warehouse.store import Warehouse
from ..logs.field_mapping import FieldMapping
from ..logs.settings import LogSettings
from ..privacy.display_names import redact_file_name, redact_server_name
from ..privacy.dlp import DlpHasher
from ..privacy.redaction import redact_name
from ..privacy.redaction_policy import REDACTION_VERSION, reapply_privacy
from ..privacy.settings import PrivacySettings
from .partitions import create_shard_path


class PrivacyPolicy:
    """The settings and rules that decide what a stored row may contain."""

    def __init__(
        self, key_uri: str, logs: LogSettings, privacy: PrivacySettings, gcp: GcpSettings
    ) -> None:
        self._key_uri, self._logs, self._privacy, self._gcp = key_uri, logs, privacy, gcp
        self._fields = FieldMapping(logs, privacy)
        self._pseudonymized_columns = sorted(
            set(self._fields.personal_columns).difference(PERSONAL_FIELDS)
        )
        self._hash = compute_digest(
            REDACTION_VERSION,
            sorted(self._fields.extra_columns),
            self._pseudonymized_columns,
            logs.search_parameter,
            sorted(privacy.url_parameters),
        )

    def mark_current(self, files: Iterable[LogFile]) -> None:
        """Record that `files` were de-identified under this policy."""
        for file in files:
            file.privacy_hash, file.pseudonymized_columns = self._hash, self._pseudonymized_columns

    def update_warehouse(
        self, warehouse: Warehouse, manifest: WarehouseManifest, removed_sources: Collection[str]
    ) -> int:
        """Apply this policy to the rows stored under another one. Returns the rewritten row count.

        Shards that contain only `removed_sources` are about to be deleted, and are skipped.
        """
        outdated_sources = {
            source for source, file in manifest.files.items() if file.privacy_hash != self._hash
        }
        if not outdated_sources:
            return 0
        manifest.statistics_paths = []  # they list the most frequent values of each clear column
        manifest.mark_purged()
        outdated_sources.difference_update(removed_sources)
        if not outdated_sources:
            return 0
        key = Key.load(self._key_uri)
        shards = [
            shard for shard in manifest.shards if not outdated_sources.isdisjoint(shard.row_counts)
        ]
        rewritten_shards = self._rewrite_shards(warehouse, manifest, shards, key) if shards else {}
        if rewritten_shards:
            manifest.shards = [rewritten_shards.get(shard.path, shard) for shard in manifest.shards]
            manifest.add_pending_days(shard.day for shard in rewritten_shards.values())
        if shards:
            manifest.rewritten_version = manifest.version + 1
        for source in outdated_sources:
            self._update_log_file(manifest.files[source], key)
        return sum(shard.row_count for shard in rewritten_shards.values())

    def _rewrite_shards(
        self, warehouse: Warehouse, manifest: WarehouseManifest, shards: list[Shard], key: Key
    ) -> dict[str, Shard]:
        """Rewrite the `shards` that this policy changes. Returns the new shards by old path."""
        key.require_fingerprint(manifest.key_fingerprint, "warehouse")
        dlp = DlpHasher(key, self._gcp) if self._privacy.deidentifier == "dlp" else None
        require_same_pseudonyms(manifest.pseudonym_sample, (dlp or key).pseudonym_sample)
        verify_files(warehouse, manifest, [shard.path for shard in shards])
        rewritten_shards = {}
        for shard in shards:
            batch = read_shard(warehouse.get_uri(shard.path))
            # The logs in one shard were loaded together, so they have the same privacy settings.
            pseudonymized_columns = manifest.files[min(shard.row_counts)].pseudonymized_columns
            clear_columns = (
                None
                if pseudonymized_columns is None
                else set(batch.schema.names).difference(pseudonymized_columns, PERSONAL_FIELDS)
            )
            updated_batch = reapply_privacy(
                batch, key, self._fields, self._logs, self._privacy, clear_columns, dlp
            )
            if not updated_batch.equals(batch):
                path = create_shard_path(shard.day, manifest.version + 1, shard.is_duplicate)
                rewritten_shards[shard.path] = write_shard(
                    updated_batch, warehouse.uri, path, is_duplicate=shard.is_duplicate
                )
        return rewritten_shards

    def _update_log_file(self, file: LogFile, key: Key) -> None:
        file.privacy_hash = self._hash
        if file.pseudonymized_columns is not None:
            file.pseudonymized_columns = sorted(
                {*file.pseudonymized_columns, *self._pseudonymized_columns}
            )
        file.name = redact_file_name(file.name, key)
        file.server = redact_server_name(file.server, key)
        file.quarantine_reason, file.unknown_fields = redact_name(file.quarantine_reason), sorted(
            set(map(redact_name, file.unknown_fields))
        )
