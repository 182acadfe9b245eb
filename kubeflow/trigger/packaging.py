"""Writes the Cloud Function's source as a self-contained directory.

partrec depends on TensorFlow and Beam, so the required modules are copied instead of installed.
"""

import json
import shutil
from importlib import metadata
from pathlib import Path

import msgspec

from ...core.errors import SettingsError
from ...core.gcp import clients
from ...pipeline.config.settings import Settings
from ..jobs import build_pipeline_job
from .handler import Trigger

_CONFIG_FILE = "trigger.json"
_MODULE_PATTERNS = (
    "core/**/*.py",
    "kubeflow/__init__.py",
    "kubeflow/client.py",
    "kubeflow/vertex_client.py",
    "kubeflow/trigger/__init__.py",
    "kubeflow/trigger/handler.py",
)
_LIBRARIES = (
    "fsspec",
    "functions-framework",
    "google-cloud-aiplatform",
    "google-cloud-storage",
    "msgspec",
)


def write_function(settings: Settings, output_directory: Path, quiet_minutes: int) -> None:
    if settings.orchestrator.host:
        raise SettingsError("The function starts runs on Vertex only; use `partrec schedule`.")
    if (
        output_directory.exists()
        and any(output_directory.iterdir())
        and not (output_directory / _CONFIG_FILE).exists()
    ):
        raise SettingsError(
            f"{output_directory} contains other files; set --out to a new directory."
        )
    clients.import_optional("functions_framework")
    trigger = Trigger(
        build_pipeline_job(settings), settings.gcp, settings.paths.logs, quiet_minutes
    )
    if not trigger.logs.startswith("gs://"):
        raise SettingsError(
            "Only Cloud Storage emits upload events; set paths.logs to a gs:// URI."
        )

    trigger_directory, package_directory = Path(__file__).parent, output_directory / "partrec"
    output_directory.mkdir(parents=True, exist_ok=True)
    # Sorted keys make the output deterministic, so unchanged settings cause no redeployment.
    (output_directory / _CONFIG_FILE).write_text(
        json.dumps(msgspec.to_builtins(trigger), indent=1, sort_keys=True)
    )
    shutil.copyfile(trigger_directory / "main.py", output_directory / "main.py")
    source_root = trigger_directory.parents[1]
    for module in (path for pattern in _MODULE_PATTERNS for path in source_root.glob(pattern)):
        target = package_directory / module.relative_to(source_root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module, target)
    (package_directory / "__init__.py").touch()
    _write_requirements(output_directory)


def _write_requirements(output_directory: Path) -> None:
    """Pin the libraries and their transitive dependencies to the installed versions."""
    names = sorted({distribution.name for distribution in metadata.distributions()}, key=str.lower)
    pins = [f"{name}=={metadata.version(name)}\n" for name in names]
    (output_directory / "constraints.txt").write_text("".join(pins))
    (output_directory / "requirements.txt").write_text(
        "\n".join(("-c constraints.txt", *_LIBRARIES, ""))
    )
