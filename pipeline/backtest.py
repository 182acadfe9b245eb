"""`partrec evaluate`: scores the registry's versions on the warehouse's events."""

import tempfile
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from ..components.steps import STEPS
from ..core.errors import SettingsError
from ..evaluation.backtest import Backtest, run_backtest
from ..evaluation.baselines import load_baseline
from ..evaluation.examples import EvalDataset
from ..recommender.bundle.registry import Registry
from ..warehouse.store import Snapshot, Warehouse
from .config.settings import Settings
from .runs.history import flatten_settings
from .runs.records import RunStore
from .workspace import lock_workspace


def evaluate_versions(
    settings: Settings, versions: list[str], first_day: date | None, last_day: date | None
) -> Backtest:
    """Score `versions`, or all retained ones. By default the range is the latest day."""
    paths = settings.paths
    with lock_workspace(paths):  # a run or an erasure would delete files that are being read
        bundle_uris = _select_bundles(Registry(paths.registry), versions)
        dataset = _build_dataset(settings)
        models = [
            load_baseline(version, uri, dataset.key_fingerprint).model
            for version, uri in bundle_uris.items()
        ]
    last_day = last_day or max(dataset.latest_time.date(), first_day or date.min)
    first_day = first_day or last_day
    if first_day > last_day:
        raise SettingsError(f"The first day, {first_day}, is after the last day, {last_day}.")
    backtest = run_backtest(dataset, models, first_day, last_day, settings.gate)
    _add_lineage(backtest, RunStore(paths.runs))
    return backtest


def _select_bundles(registry: Registry, versions: list[str]) -> dict[str, str]:
    """Bundle URIs by version, latest first."""
    registry.require_active_uris()
    retained = {v.version: registry.get_bundle_uri(v) for v in reversed(registry.list_versions())}
    if unknown := set(versions) - retained.keys():
        raise SettingsError(
            f"There is no version {min(unknown)}; the registry has {', '.join(retained)}."
        )
    return {version: uri for version, uri in retained.items() if version in (versions or retained)}


def _build_dataset(settings: Settings) -> EvalDataset:
    with tempfile.TemporaryDirectory() as directory:
        uris = {name: f"{directory}/{name}" for name in ("snapshot", "examples", "parts")}
        manifest = Warehouse(settings.paths.warehouse).read_manifest()
        Snapshot(manifest.version).write(uris["snapshot"])
        step = STEPS["transform"]
        sections = {name: getattr(settings, name) for name in step.settings}
        # With this split the sample is everyone, as the baselines and the earlier days require.
        sections["transform"] = replace(
            settings.transform, split="last", split_files=False, tf_examples=False
        )
        step.import_function()(**uris, **sections)
        return EvalDataset(Path(uris["examples"]))


def _add_lineage(backtest: Backtest, store: RunStore) -> None:
    """Name the run that pushed each version, and the settings in which those runs differ."""
    runs = {version: run for run in store.read_valid_records() if (version := run.pushed_version)}
    all_scores = [*backtest.scores, *backtest.recommended.scores]
    pushed = [(scores, runs[scores.name]) for scores in all_scores if scores.name in runs]
    recorded = [flatten_settings(run.settings) for _, run in pushed if run.settings]
    for scores, run in pushed:
        scores.run = run.id
        scores.settings = {
            name: value
            for name, value in flatten_settings(run.settings).items()
            if any(other.get(name, value) != value for other in recorded)
        }
