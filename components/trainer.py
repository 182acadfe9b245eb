"""Trainer: fits the model weights to the examples, warm-started from the live model."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import tensorflow as tf

from ..core import storage, uris
from ..core.checksums import hash_directory
from ..core.errors import BundleError
from ..core.examples import ROW_DIRECTORIES
from ..core.plugins import PluginError, Plugins
from ..core.report import Report, format_count, format_list
from ..core.settings import Paths
from ..recommender.bundle.bundle import WEIGHTS_DIRECTORY
from ..recommender.bundle.manifest import BundleManifest
from ..recommender.model.artifact_layout import (
    CANDIDATE_DIRECTORY,
    FINAL_DIRECTORY,
    SAVED_MODEL_DIRECTORY,
    TENSORBOARD_DIRECTORY,
)
from ..recommender.model.embeddings import ModelWeights
from ..trainer.dataset import Dataset
from ..trainer.export import export_saved_model
from ..trainer.model import Factorization
from ..trainer.settings import TrainingSettings
from ..trainer.training import ModelFactory, TrainingResult, train_model
from ..trainer.warm_start import load_dataset
from ..trainer.weights import Weights
from ..transform.history_reader import HistoryReader
from .live_model import LiveModel, ResolvedBundle

log = logging.getLogger(__name__)


def trainer(
    *, examples: str, live_model: str, model: str, paths: Paths, training: TrainingSettings
) -> Report:
    plugins = Plugins.read(paths.module)
    model_factory = _create_model_factory(plugins)
    live_bundle = LiveModel.read(live_model).bundle
    with (
        storage.open_input_directory(examples, excluded=ROW_DIRECTORIES) as directory,
        storage.open_output_directory(model) as output_directory,
        _open_weights(live_bundle) as live_weights,
    ):
        dataset = load_dataset(
            directory,
            HistoryReader.open(directory).read_sample,
            training,
            live_weights.provenance if live_weights else None,
            model_factory.get_config_hash(training),
        )
        summary_writer = tf.summary.create_file_writer(
            str(output_directory / TENSORBOARD_DIRECTORY)
        )
        with summary_writer.as_default(), plugins.translate_errors():
            result = train_model(dataset, training, live_weights, model_factory)
        summary_writer.close()
        _save_models(result, dataset, output_directory)
    return _build_report(result, dataset)


def _save_models(result: TrainingResult, dataset: Dataset, directory: Path) -> None:
    def save_weights(weights: ModelWeights, name: str) -> None:
        with storage.open_output_directory(str(directory / name)) as path:  # syncs in this thread
            weights.save(path)

    with ThreadPoolExecutor(1) as executor:
        futures = [
            executor.submit(save_weights, result.candidate, CANDIDATE_DIRECTORY),
            executor.submit(save_weights, result.final, FINAL_DIRECTORY),
        ]
        # The SavedModel's id table would otherwise reveal that a single person viewed an item.
        has_id_embedding = result.final.find_id_embedding_indices(dataset.items["componentId"]) > 0
        items = dataset.items.filter(has_id_embedding)
        export_saved_model(result.final, items, directory / SAVED_MODEL_DIRECTORY)
        for future in futures:
            future.result()


def _create_model_factory(plugins: Plugins) -> ModelFactory:
    model_fn = plugins.load_hook("model_fn") or Factorization

    def build_model(weights: Weights, settings: TrainingSettings) -> Factorization:
        if not isinstance(model := model_fn(weights, settings), Factorization):
            raise PluginError(
                f"model_fn returned a {type(model).__name__}; return an instance of "
                "partrec.trainer.model.Factorization or of a subclass."
            )
        tables = {table.ref() for table in model.vectors.values()}
        if extra_variables := [v.name for v in model.trainable_variables if v.ref() not in tables]:
            raise PluginError(
                "model_fn's model has weights that cannot be served "
                f"({format_list(extra_variables)}); train only the tables in `weights`."
            )
        return model

    return ModelFactory(build_model, plugins.digest)


@contextmanager
def _open_weights(bundle: ResolvedBundle | None) -> Iterator[ModelWeights | None]:
    """Yield None if there is no bundle or it is corrupt, since training is what replaces it."""
    with ExitStack() as stack:
        weights = None
        if bundle:
            with suppress(BundleError, FileNotFoundError):
                uri = uris.join(bundle.uri, WEIGHTS_DIRECTORY)
                directory = stack.enter_context(storage.open_input_directory(uri))
                if _has_valid_checksums(bundle.uri, directory):
                    weights = ModelWeights.load(directory)
            if weights is None:
                bundle.require_not_deleted()
                log.warning("training from scratch: live model %s is corrupt", bundle.version)
        yield weights


def _has_valid_checksums(bundle_uri: str, weights_directory: Path) -> bool:
    prefix = f"{WEIGHTS_DIRECTORY}/"
    expected = {
        name.removeprefix(prefix): checksum
        for name, checksum in BundleManifest.read(bundle_uri).checksums.items()
        if name.startswith(prefix)
    }
    return hash_directory(weights_directory) == expected


def _build_report(result: TrainingResult, dataset: Dataset) -> Report:
    provenance = result.final.provenance
    metrics: dict[str, float] = {
        "views": dataset.total_count,
        "own_vectors": len(result.final.component_ids),
        "attribute_vectors": len(result.final.vocabulary),
        "steps": result.step_count,
        "epochs": provenance.epochs,
        "warm_starts": provenance.warm_start_count,
    }
    if result.validation_ndcg is not None:
        metrics["validation_ndcg"] = result.validation_ndcg
    metrics["ranker_examples"] = result.ranker.example_count
    if result.ranker.validation_gain is not None:
        metrics["ranker_gain"] = result.ranker.validation_gain
    skip_reason = result.ranker.skip_reason
    notes = [f"the ranker was skipped: {skip_reason}"] if skip_reason else []
    initialization = "from the live model" if provenance.warm_start_count else "from scratch"
    if result.cold_start_reason:
        initialization += f", as {result.cold_start_reason}"
    summary = (
        f"{format_count(dataset.total_count, 'view')} of "
        f"{format_count(len(dataset.items), 'part')}, "
        f"{format_count(result.step_count, 'step')} {initialization}"
    )
    return Report(summary, notes=notes, metrics=metrics)
