"""The table of step signatures, from which the CLI, KFP and TFX interfaces are generated.

A step is the function `components.<name>.<name>`. It takes its artifacts' URIs and its settings
sections as keyword arguments and returns a Report. Importing this table imports no step.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core.report import Report

# The artifacts whose KFP type is not the generic Artifact.
_KFP_TYPE_OVERRIDES = {
    "staged": "Dataset",
    "events": "Dataset",
    "snapshot": "Dataset",
    "examples": "Dataset",
    "parts": "Dataset",
    "model": "Model",
    "bundle": "Model",
    "pushed_model": "Model",
}

# The artifacts that have a standard TFX type. The bridge defines a custom type for each other one.
TFX_TYPES = {
    "statistics": "ExampleStatistics",
    "schema": "Schema",
    "anomalies": "ExampleAnomalies",
    "examples": "Examples",
    "model": "Model",
    "evaluation": "ModelEvaluation",
    "blessing": "ModelBlessing",
    "pushed_model": "PushedModel",
}

# Inputs that are not part of a step's cache key. Every push changes the live model, so a key that
# included it would retrain on unchanged examples after each successful run.
UNKEYED_ARTIFACTS = frozenset({"live_model"})


@dataclass(frozen=True)
class Step:
    """An artifact has the same name in its producer and in its consumers."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: tuple[str, ...]
    # False if the result depends on files that are not among the input artifacts.
    is_cacheable: bool = True
    # True if the step deletes its input, so that a retry needs the previous attempt's outputs.
    consumes_input: bool = False
    # True if its memory use grows with the catalogue or the warehouse.
    is_memory_intensive: bool = False
    # Artifacts that it does not read, but whose change invalidates its cached result.
    cache_dependencies: tuple[str, ...] = ()
    # True if it runs even when there is no model yet. See deferral.py.
    accepts_deferred_inputs: bool = False

    def import_function(self) -> Callable[..., Report]:
        return getattr(importlib.import_module(f".{self.name}", __package__), self.name)


def _define_step(name: str, inputs: str, outputs: str, settings: str, **flags: Any) -> Step:
    return Step(name, (*inputs.split(),), (*outputs.split(),), (*settings.split(),), **flags)


# fmt: off
STEPS = {step.name: step for step in (
    #            name                 inputs                             outputs                settings
    _define_step("example_gen",       "",                                "staged",              "paths logs privacy beam", is_cacheable=False),
    _define_step("deidentify",        "staged",                          "events",              "paths logs privacy beam gcp", is_cacheable=False, consumes_input=True),
    _define_step("statistics_gen",    "events",                          "statistics",          "beam"),
    _define_step("schema_gen",        "statistics",                      "schema",              "paths", is_cacheable=False),
    _define_step("example_validator", "statistics schema",               "anomalies",           "paths", is_cacheable=False),
    _define_step("warehouse_loader",  "events statistics anomalies",     "snapshot",            "paths logs privacy retention catalogue beam gcp bigquery analytics", is_cacheable=False, is_memory_intensive=True),
    _define_step("catalogue_pusher",  "snapshot",                        "pushed_catalogue",    "paths alternatives requirements gcp endpoint", is_cacheable=False, is_memory_intensive=True),
    _define_step("resolver",          "snapshot",                        "live_model",          "paths", is_cacheable=False),
    _define_step("transform",         "snapshot",                        "examples parts",      "paths privacy transform beam", is_memory_intensive=True),
    _define_step("trainer",           "examples live_model",             "model",               "paths training", is_memory_intensive=True),
    _define_step("indexer",           "model examples parts live_model", "bundle",              "index", is_memory_intensive=True),
    _define_step("evaluator",         "bundle examples live_model",      "evaluation blessing", "gate", is_memory_intensive=True),
    _define_step("pusher",            "bundle model blessing",           "pushed_model",        "paths registry gcp endpoint", is_memory_intensive=True, cache_dependencies=("pushed_catalogue",), accepts_deferred_inputs=True),
    # Last, so that no failure of it, even a killed container, can block the push.
    _define_step("dashboard",         "snapshot evaluation blessing",    "dashboard",           "paths analytics gcp bigquery", is_cacheable=False, is_memory_intensive=True, accepts_deferred_inputs=True),
)}
# fmt: on

KFP_TYPES = {
    name: _KFP_TYPE_OVERRIDES.get(name, "Artifact")
    for step in STEPS.values()
    for name in step.outputs
}
