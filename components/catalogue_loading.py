"""Loads a new catalogue into the warehouse, unless it is unreadable or fails validation."""

import logging
from contextlib import ExitStack
from pathlib import Path

from ..catalogue.columns import ID_COLUMN
from ..catalogue.profile import (
    CatalogueProfile,
    CatalogueProfiler,
    compute_components_digest,
    profile_catalogue,
)
from ..catalogue.reader import READER_VERSION, convert_catalogue
from ..catalogue.settings import CatalogueSettings
from ..catalogue.validation import (
    ProfiledCatalogue,
    find_column_anomalies,
    find_withdrawal_anomalies,
)
from ..catalogue.withdrawn_parts import (
    MAX_WITHDRAWN_PARTS,
    PartSelection,
    select_unlisted_parts,
    write_withdrawn_parts,
)
from ..core import storage, uris
from ..core.digest import compute_digest
from ..core.errors import DataError
from ..core.report import Report, format_count, format_list
from ..core.tabular.sql import open_duckdb
from ..warehouse.integrity import verify_files
from ..warehouse.manifest import StoredCatalogue, WarehouseManifest
from ..warehouse.store import Warehouse, create_unique_path

log = logging.getLogger(__name__)

_ACCEPT_HINT = "or, if that is intended, run `partrec catalogue --accept` and run again"


def load_catalogue(
    warehouse: Warehouse,
    manifest: WarehouseManifest,
    source: str,
    settings: CatalogueSettings,
    *,
    accept_anomalies: bool = False,
) -> Report:
    """Set `manifest.catalogue`. If `source` is rejected, keep the previous one and report it."""
    stack = ExitStack()
    update = _CatalogueUpdate(warehouse, manifest, stack, accept_anomalies)
    try:
        return update.load_file(source, settings) if source else update.remove_catalogue()
    except DataError as error:
        if not manifest.catalogue:
            raise
        return Report("", problems=[f"The previous catalogue stays in use. {error}"])
    finally:
        stack.close()


def compute_training_digest(catalogue: StoredCatalogue) -> str:
    """Unaffected by stock, parameters and other columns that no model is trained on."""
    digests = catalogue.column_digests
    return compute_components_digest(digests) if digests else catalogue.signature


class _CatalogueUpdate:
    """Changes `manifest` only once nothing can fail. `stack` owns the downloaded files."""

    def __init__(
        self,
        warehouse: Warehouse,
        manifest: WarehouseManifest,
        stack: ExitStack,
        accept_anomalies: bool,
    ) -> None:
        self._warehouse, self._manifest, self._stack = warehouse, manifest, stack
        self._accept_anomalies = accept_anomalies

    def remove_catalogue(self) -> Report:
        if not (previous := self._open_previous() if self._accept_anomalies else None):
            if self._manifest.catalogue:
                raise DataError(f"The catalogue file is missing; restore it {_ACCEPT_HINT}.")
            return Report("")
        self._store_withdrawn(self._select_withdrawn(previous, None))
        self._manifest.catalogue = None
        return Report("", notes=["accepted: there is no catalogue file"])

    def load_file(self, source: str, settings: CatalogueSettings) -> Report:
        path = create_unique_path("catalogue", self._manifest.version + 1)
        uri, name = self._warehouse.get_uri(path), uris.strip_credentials(source)
        try:
            signature = compute_digest(storage.get_file_version(source), settings, READER_VERSION)
            if self._manifest.catalogue and self._manifest.catalogue.signature == signature:
                return Report("")
            log.info("reading the catalogue")
            with open_duckdb() as connection:
                profiler = CatalogueProfiler(connection)
                converted = convert_catalogue(source, uri, settings, profiler.add_parts)
        except FileNotFoundError:
            raise DataError(f"There is no catalogue at {name}; correct paths.catalogue.") from None
        file = self._stack.enter_context(storage.open_input_file(uri))
        new, previous = ProfiledCatalogue(file, profiler.get_profile()), self._open_previous()

        anomalies, withdrawn = [], None
        id_digests = {each and each.profile.column_digests[ID_COLUMN] for each in (previous, new)}
        if len(id_digests) > 1:
            withdrawn = self._select_withdrawn(previous, new.file)
            anomalies += find_withdrawal_anomalies(~withdrawn[0].mask) if previous else []
        anomalies += find_column_anomalies(previous, new) if previous else []
        if anomalies and not self._accept_anomalies:
            storage.remove(uri)
            raise DataError(f"In {name}, {format_list(anomalies)}; export it again {_ACCEPT_HINT}.")

        notes = [f"catalogue: {converted.summary}", *converted.notes]
        notes += [f"accepted: {anomaly}" for anomaly in anomalies]
        notes += self._store_withdrawn(withdrawn) if withdrawn else []
        self._manifest.catalogue = StoredCatalogue(path, signature, *new.profile)
        return Report("", notes=notes, metrics=converted.metrics)

    def _open_previous(self) -> ProfiledCatalogue | None:
        if not (stored := self._manifest.catalogue):
            return None
        file = self._open_file(stored.path)
        profile = CatalogueProfile(stored.column_digests, stored.present_counts)
        return ProfiledCatalogue(
            file, profile if stored.column_digests else profile_catalogue(file)
        )

    def _open_file(self, path: str) -> Path:
        # Corrupt rows must not be copied to a new file, which would get a valid checksum.
        verify_files(self._warehouse, self._manifest, [path])
        return self._stack.enter_context(storage.open_input_file(self._warehouse.get_uri(path)))

    def _select_withdrawn(
        self, previous: ProfiledCatalogue | None, new_file: Path | None
    ) -> list[PartSelection]:
        """The parts that `new_file` lacks: those of `previous`, then those withdrawn before."""
        files = [previous.file] if previous else []
        if path := self._manifest.withdrawn_parts_path:
            files.append(self._open_file(path))
        return select_unlisted_parts(files, new_file) if files else []

    def _store_withdrawn(self, selections: list[PartSelection]) -> list[str]:
        """Replace the file of withdrawn parts. Returns report notes."""
        if not (count := sum(int(selection.mask.sum()) for selection in selections)):
            self._manifest.withdrawn_parts_path = ""
            return []
        path = create_unique_path("withdrawn", self._manifest.version + 1)
        with storage.open_writer(self._warehouse.get_uri(path)) as file:
            write_withdrawn_parts(file, selections)
        self._manifest.withdrawn_parts_path = path
        notes = [f"keeping {format_count(min(count, MAX_WITHDRAWN_PARTS), 'withdrawn part')}"]
        if count > MAX_WITHDRAWN_PARTS:
            notes.append(f"dropped the {count - MAX_WITHDRAWN_PARTS:,} that were withdrawn first")
        return notes
