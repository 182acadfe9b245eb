"""The [resources] section of partrec.toml."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from ...components.steps import STEPS
from ...core.errors import SettingsError, suggest_name
from ...core.settings import Section


class ContainerResources(NamedTuple):
    cpus: int
    memory_gb: int
    accelerator: str = ""


DEFAULT_RESOURCES = ContainerResources(2, 4)
# For 15 million parts, with which Transform and the Indexer peak near 8 GB.
_LARGE_RESOURCES = ContainerResources(4, 16)
_GB_PER_BEAM_WORKER = 2


class ResourceSettings(Section, frozen=True):
    """Each step's container limits under an orchestrator. The defaults suit 15 million parts."""

    cpus: Annotated[
        dict[str, Annotated[int, Meta(ge=1)]],
        Meta(description="CPU limits by step, overriding the defaults: { trainer = 8 }"),
    ] = {}
    memory_gb: Annotated[
        dict[str, Annotated[int, Meta(ge=1)]],
        Meta(description="Memory limits by step: { indexer = 32 }"),
    ] = {}
    accelerator: Annotated[
        str,
        Meta(
            description="The Trainer's GPU type; its image then needs CUDA. NVIDIA_TESLA_T4 on "
            "Vertex, nvidia.com/gpu on Kubeflow."
        ),
    ] = ""
    retries: Annotated[
        int,
        Meta(ge=0, description="Retries of a failed step. Kubeflow through 2.3.0 ignores it."),
    ] = 2

    def get_step_resources(self, step: str, beam_workers: int) -> ContainerResources:
        if unknown := {*self.cpus, *self.memory_gb} - STEPS.keys():
            name = min(unknown)
            raise SettingsError(
                f"[resources] has unknown step {name}; did you mean {suggest_name(name, STEPS)}?"
            )
        defaults = _LARGE_RESOURCES if STEPS[step].is_memory_intensive else DEFAULT_RESOURCES
        worker_count = beam_workers if "beam" in STEPS[step].settings else 1
        return ContainerResources(
            self.cpus.get(step, max(defaults.cpus, worker_count)),
            self.memory_gb.get(step, max(defaults.memory_gb, worker_count * _GB_PER_BEAM_WORKER)),
            self.accelerator if step == "trainer" else "",
        )
