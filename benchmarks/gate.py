"""Ten daily runs that the gate should bless, then corrupt and slowly degrading models.

    python -m benchmarks.gate [--site DIRECTORY] [--settings FILE]

Exits with 1 if any verdict is not the expected one.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    PARTREC,
    describe_hardware,
    get_latest_run_steps,
    measure_partrec,
    print_table,
)
from partrec.components.indexer import indexer
from partrec.components.live_model import LiveModel
from partrec.core import storage, uris
from partrec.core.errors import ModelRejectedError
from partrec.core.settings import SETTINGS_FILE
from partrec.evaluation.baselines import BEST_RECENT, LIVE
from partrec.evaluation.gate import evaluate_model
from partrec.evaluation.results import ValidationResult
from partrec.pipeline.config.settings import load_settings
from partrec.recommender.bundle.registry import Registry
from partrec.recommender.model.artifact_layout import CANDIDATE_DIRECTORY, FINAL_DIRECTORY
from partrec.recommender.model.embeddings import ModelWeights
from partrec.samples.generate import generate

DAILY_RUNS = 10
DEGRADING_RUNS = 12
DAILY_NOISE_SCALE = 0.8
CORRUPTIONS = ("none", "constant", "all zero", "NaN", "shuffled", "ids shuffled", "noisy")
_TABLE_NAMES = ("id_embeddings", "context_embeddings", "attribute_embeddings")


def add_noise(weights: ModelWeights, scale: float, seed: int = 0) -> ModelWeights:
    """`scale` is in standard deviations of each table."""
    rng = np.random.default_rng(seed)
    tables = {name: np.array(getattr(weights, name)) for name in _TABLE_NAMES}
    for table in tables.values():
        rows = table[1:]
        rows += rng.normal(0, scale * rows.std(dtype=float), rows.shape).astype(rows.dtype)
    return replace(weights, **tables)


def format_verdict(verdict: ValidationResult) -> str:
    return "blessed" if verdict.blessed else f"rejected: {verdict.reasons[0]}"


def corrupt_weights(weights: ModelWeights, corruption: str) -> ModelWeights:
    if corruption == "noisy":
        return add_noise(weights, scale=2)
    rng = np.random.default_rng(0)
    tables = {name: np.array(getattr(weights, name)) for name in _TABLE_NAMES}
    permutation = 1 + rng.permutation(len(weights.id_embeddings) - 1)
    for name, table in tables.items():
        rows = table[1:]
        if corruption in ("constant", "all zero"):
            table[:] = corruption == "constant"
        elif corruption == "NaN":
            rows[::100] = np.nan
        elif corruption in ("shuffled", "ids shuffled") and name != "attribute_embeddings":
            rows[:] = table[permutation]
        elif corruption == "shuffled":
            rng.shuffle(rows)
    return replace(weights, **tables)


class Replay:
    """A workspace that receives a site's logs, whose names start with their date, day by day."""

    def __init__(self, site: Path, workspace: Path, settings: Path | None) -> None:
        self._site, self._workspace = site, workspace
        self._logs = [path for path in (site / "logs").rglob("*") if path.is_file()]
        self.days = sorted({path.name[:10] for path in self._logs})
        workspace.mkdir()
        for catalogue in site.glob("catalogue.*"):
            shutil.copy(catalogue, workspace)
        if settings:
            shutil.copy(settings, workspace / SETTINGS_FILE)
        measure_partrec("init", cwd=workspace)
        self._settings = load_settings(workspace / SETTINGS_FILE)
        self.unexpected_verdict_count = 0

    def add_logs(self, *days: str) -> None:
        for log in self._logs:
            if log.name[:10] in days:
                storage.copy_file(str(log), str(self._workspace / log.relative_to(self._site)))

    def run_pipeline(self, label: str) -> list[object]:
        process = subprocess.run(
            [PARTREC, "run"], cwd=self._workspace, capture_output=True, text=True
        )
        if process.returncode not in (0, ModelRejectedError.exit_code):
            raise RuntimeError(process.stderr)
        step = get_latest_run_steps(self._workspace)["evaluator"]
        verdict = ValidationResult.read(self._get_artifact_uri(step["outputs"]["blessing"]))
        self.unexpected_verdict_count += not verdict.blessed
        metrics = step["report"]["metrics"]
        scores = [metrics.get(f"{model}ndcg") for model in ("", "live_", "popularity_")]
        return [
            label,
            f"{metrics['cases']:,.0f}",
            *("" if score is None else f"{score:.4f}" for score in scores),
            format_verdict(verdict),
            f"{step['seconds']:.1f}",
        ]

    def evaluate_corrupt_models(self, temp_directory: Path) -> Iterator[list[object]]:
        """Corrupt the latest model, index it, and evaluate it with and without a live model."""
        outputs = self._run_trainer()
        live_models = LiveModel.read(outputs["live_model"]), LiveModel()
        for corruption in CORRUPTIONS:
            try:
                bundle = self._build_bundle(
                    outputs,
                    partial(corrupt_weights, corruption=corruption),
                    temp_directory / corruption,
                )
                verdicts = [self._evaluate_bundle(bundle, outputs, live) for live in live_models]
            except ModelRejectedError as error:
                verdicts = [ValidationResult(False, [f"by the Indexer: {error}"])] * 2
            # A noisy model is worse than the live one, but may be better than none.
            checked = verdicts[:1] if corruption == "noisy" else verdicts
            self.unexpected_verdict_count += sum(
                v.blessed != (corruption == "none") for v in checked
            )
            yield [corruption, *map(format_verdict, verdicts)]

    def evaluate_degrading_models(
        self, days: list[str], temp_directory: Path
    ) -> Iterator[list[object]]:
        """Add noise to each day's model, and push it until the gate rejects one.

        Warm starts inherit the noise, so each model is slightly worse than the one before.
        """
        registry = Registry(self._settings.paths.registry)
        for seed, day in enumerate(days):
            self.add_logs(day)
            outputs = self._run_trainer()
            degrade = partial(add_noise, scale=DAILY_NOISE_SCALE, seed=seed)
            bundle = self._build_bundle(outputs, degrade, temp_directory / day)
            verdict = self._evaluate_bundle(bundle, outputs, LiveModel.read(outputs["live_model"]))
            changes = {
                c.name: f"{c.candidate_ndcg / c.baseline_ndcg - 1:+.1%}"
                for c in verdict.comparisons
            }
            yield [
                day,
                *(changes.get(f"the candidate against {name}", "") for name in (LIVE, BEST_RECENT)),
                format_verdict(verdict),
            ]
            if not verdict.blessed:
                return
            keep = self._settings.registry.keep
            registry.push(str(bundle / FINAL_DIRECTORY), keep, verdict.reference_version)
        self.unexpected_verdict_count += 1

    def _run_trainer(self) -> dict[str, str]:
        """Return the URIs of the outputs of the Resolver, Transform and the Trainer."""
        measure_partrec("run", "--until", "trainer", cwd=self._workspace)
        steps = get_latest_run_steps(self._workspace)
        return {
            name: self._get_artifact_uri(path)
            for step in ("resolver", "transform", "trainer")
            for name, path in steps[step]["outputs"].items()
        }

    def _build_bundle(
        self,
        outputs: dict[str, str],
        modify: Callable[[ModelWeights], ModelWeights],
        directory: Path,
    ) -> Path:
        for name in (CANDIDATE_DIRECTORY, FINAL_DIRECTORY):
            modify(ModelWeights.load(Path(outputs["model"], name))).save(directory / name)
        indexer(
            model=str(directory),
            examples=outputs["examples"],
            parts=outputs["parts"],
            bundle=str(directory / "bundle"),
            index=self._settings.index,
            live_model=outputs["live_model"],
        )
        return directory / "bundle"

    def _evaluate_bundle(
        self, bundle: Path, outputs: dict[str, str], live: LiveModel
    ) -> ValidationResult:
        live_uri, reference_uri = (b.uri if b else None for b in (live.bundle, live.reference))
        examples = Path(outputs["examples"])
        return evaluate_model(bundle, examples, live_uri, reference_uri, self._settings.gate)[0]

    def _get_artifact_uri(self, *path: str) -> str:
        return uris.join(self._settings.paths.runs, *path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", type=Path, help="contains logs/; by default a generated site")
    parser.add_argument("--settings", type=Path, help="a partrec.toml to use")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_path:
        temp_directory = Path(temp_path)
        site = arguments.site or temp_directory / "site"
        if not arguments.site:
            generate(site, only_days=range(14 + DAILY_RUNS + DEGRADING_RUNS))
        replay = Replay(site, temp_directory / "workspace", arguments.settings)
        previous_days, degrading_days = replay.days[:-DEGRADING_RUNS], replay.days[-DEGRADING_RUNS:]

        def iterate_runs() -> Iterator[list[object]]:
            replay.add_logs(*previous_days[:-DAILY_RUNS])
            yield replay.run_pipeline("first")
            for day in previous_days[-DAILY_RUNS:]:
                replay.add_logs(day)
                yield replay.run_pipeline(day)

        print(f"{describe_hardware()}\n")
        print_table(
            ["Run", "Examples", "Candidate", "Live", "Popularity", "Verdict", "Seconds"],
            iterate_runs(),
        )
        print()
        replay.add_logs(degrading_days[0])
        print_table(
            ["Corruption", "With a live model", "On a first run"],
            replay.evaluate_corrupt_models(temp_directory),
        )
        print()
        print_table(
            ["Degraded model", "Against the live", "Against the best recent", "Verdict"],
            replay.evaluate_degrading_models(degrading_days, temp_directory),
        )
    sys.exit(1 if replay.unexpected_verdict_count else 0)


if __name__ == "__main__":
    main()
