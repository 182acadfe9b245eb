"""Reading a compiled KFP spec: its steps in order, and their command lines."""

import re
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from ..invocation import EXECUTOR_INPUT, OUTCOME

_PLACEHOLDER = re.compile(
    r"\{\{\$\.(?:in|out)puts\.(?:parameters|artifacts)\['(\w+)'\](?:\.uri)?\}\}"
)


@dataclass(frozen=True)
class SpecTask:
    name: str
    container: dict[str, Any]
    parameters: dict[str, str]
    outputs: list[str]

    def build_command_line(self, artifacts: dict[str, str]) -> list[str]:
        """Omits the orchestrator-only flags, since the local runner does that bookkeeping."""
        values = self.parameters | artifacts
        args = self.container["args"]
        command = [*self.container["command"], *args[: args.index(f"--{EXECUTOR_INPUT}")]]
        return [_PLACEHOLDER.sub(lambda match: values[match[1]], argument) for argument in command]


def read_tasks(spec: dict[str, Any], until: str | None = None) -> list[SpecTask]:
    """The steps in order; with `until`, only that step and its transitive data dependencies."""
    nodes = spec["root"]["dag"]["tasks"]
    names = {key: _get_step_name(spec, node) for key, node in nodes.items()}
    dependencies = {key: node.get("dependentTasks", []) for key, node in nodes.items()}
    order = [key for key in TopologicalSorter(dependencies).static_order() if names[key] != OUTCOME]
    selected = {key for key in order if until in (None, names[key])}
    for key in reversed(order):
        if key in selected:
            artifacts = nodes[key]["inputs"].get("artifacts", {}).values()
            selected.update(
                artifact["taskOutputArtifact"]["producerTask"] for artifact in artifacts
            )
    return [_read_task(spec, nodes[key]) for key in order if key in selected]


def _get_container(spec: dict[str, Any], node: dict[str, Any]) -> dict[str, Any]:
    label = spec["components"][node["componentRef"]["name"]]["executorLabel"]
    return spec["deploymentSpec"]["executors"][label]["container"]


def _get_step_name(spec: dict[str, Any], node: dict[str, Any]) -> str:
    """From the command `partrec step NAME`, since KFP rewrites a task's own name."""
    return _get_container(spec, node)["command"][-1]


def _read_task(spec: dict[str, Any], node: dict[str, Any]) -> SpecTask:
    component = spec["components"][node["componentRef"]["name"]]
    defaults = spec["root"]["inputDefinitions"]["parameters"]
    return SpecTask(
        name=_get_step_name(spec, node),
        container=_get_container(spec, node),
        parameters={
            name: defaults[parameter["componentInputParameter"]]["defaultValue"]
            for name, parameter in node["inputs"]["parameters"].items()
        },
        outputs=sorted(component["outputDefinitions"]["artifacts"]),
    )
