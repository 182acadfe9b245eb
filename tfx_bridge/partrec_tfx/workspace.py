"""A partrec workspace as TFX components and a TFX pipeline."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_node import BaseNode
from tfx.orchestration.metadata import sqlite_metadata_connection_config
from tfx.orchestration.pipeline import Pipeline

from .components import create_component_class
from .execution import SubprocessSpec
from .vertex import create_container_spec, create_resource_spec


class Workspace:
    """`config` is its partrec.toml, and `partrec` the command in partrec's environment.

    Steps run as subprocesses or, with `vertex`, as containers for KubeflowV2DagRunner.
    """

    def __init__(
        self,
        config: str | Path = "partrec.toml",
        partrec: str | Path = "partrec",
        *,
        vertex: bool = False,
    ) -> None:
        program = shutil.which(partrec)
        if program is None:
            raise FileNotFoundError(
                f"There is no command {partrec}; pass its path, as in "
                'Workspace(partrec=".venv/bin/partrec").'
            )
        self._program, self._config = os.path.abspath(program), Path(config).resolve()
        self._vertex = vertex
        self._description = self._read_description()

    def components(self, until: str | None = None) -> dict[str, BaseComponent]:
        """The steps of one recorded run by name, connected and in order, and then its `outcome`."""
        tasks = self._description["run"]
        if until:
            tasks = tasks[: self._get_step_index(until) + 1]
        if until == "dashboard":  # it follows the Pusher, but does not depend on it
            tasks = [task for task in tasks if task["name"] != "pusher"]
        chain: list[BaseComponent] = []
        channels: dict[str, Any] = {}
        for task in (*tasks, self._description["outcome"]):
            component = self._build_component(
                task, {name: channels[name] for name in task["inputs"]}
            )
            component.add_upstream_nodes(chain[-1:])  # sequential: each updates the run record
            channels.update(component.outputs)
            chain.append(component)
        return {component.id: component for component in chain}

    def component(self, step: str, **arguments: Any) -> BaseComponent:
        """One step outside any recorded run, given a channel for each input.

        A settings section may be passed too, as JSON text or a RuntimeParameter. It replaces the
        workspace's whole section.
        """
        task = self._description["steps"][self._get_step_index(step)]
        expected = [*task["inputs"], *task["settings"]]
        if unknown := arguments.keys() - expected:  # TFX would ignore them
            raise ValueError(f"Step {step} has no {min(unknown)}; it takes {', '.join(expected)}.")
        return self._build_component(task, arguments)

    def pipeline(self, components: Iterable[BaseNode] | None = None, **options: Any) -> Pipeline:
        """All the steps, or else the given components. `options` go to `tfx.dsl.Pipeline`."""
        if self._vertex and options.get("enable_cache"):
            raise ValueError(
                "On Vertex, TFX caches every step or none, and a cached run would never read new "
                "logs; leave enable_cache off."
            )
        metadata = str(self._config.with_name("tfx-metadata.sqlite"))
        defaults = {
            "pipeline_name": self._description["name"],
            "pipeline_root": self._description["root"],
            "metadata_connection_config": sqlite_metadata_connection_config(metadata),
        }
        nodes = self.components().values() if components is None else components
        return Pipeline(components=list(nodes), **{**defaults, **options})

    def _get_step_index(self, step: str) -> int:
        names = [task["name"] for task in self._description["steps"]]
        if step not in names:
            raise ValueError(f"There is no step {step}; choose from {', '.join(names)}.")
        return names.index(step)

    def _build_component(self, task: dict[str, Any], arguments: dict[str, Any]) -> BaseComponent:
        description = self._description
        if self._vertex:
            executor = create_container_spec(task, description["image"])
        else:
            executor = SubprocessSpec(task, self._program)
        settings = {name: json.dumps(description["settings"][name]) for name in task["settings"]}
        component = create_component_class(task, executor, description)(**{**settings, **arguments})
        if self._vertex:
            component.with_platform_config(create_resource_spec(task["machine"]))
        return component.with_id(task["name"])

    def _read_description(self) -> dict[str, Any]:
        command = [self._program, "tfx", "--config", str(self._config)]
        if self._vertex:
            command.append("--vertex")
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise ValueError(process.stderr.strip())
        description = json.loads(process.stdout)
        if description["version"] != version("partrec-tfx"):
            raise ValueError(
                f"partrec is at {description['version']} and partrec-tfx at "
                f"{version('partrec-tfx')}; install both from the same release."
            )
        return description
