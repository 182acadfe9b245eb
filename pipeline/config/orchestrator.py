"""The [orchestrator] section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from ...core import uris
from ...core.settings import Paths, Section


class OrchestratorSettings(Section, frozen=True):
    """Where `partrec submit` and `schedule` run the pipeline."""

    host: Annotated[
        str,
        Meta(
            pattern=r"^(https?://\S+)?$",
            description="The URL of Kubeflow Pipelines. Empty means Vertex, in gcp.project.",
        ),
    ] = ""
    image: Annotated[
        str, Meta(description="The steps' container image, preferably pinned by digest.")
    ] = ""
    service_account: Annotated[
        str,
        Meta(description="The steps' identity: IAM on Vertex, Kubernetes on Kubeflow."),
    ] = ""
    pipeline_root: Annotated[
        str, Meta(description="The URI for artifacts. Empty means pipelines/ in paths.data.")
    ] = ""
    namespace: Annotated[str, Meta(description="Your profile on a multi-user Kubeflow.")] = ""
    name: Annotated[
        str,
        Meta(
            pattern=r"^[a-z][a-z0-9-]{0,62}$",
            description="The name of the runs and the schedule, unique to each workspace.",
        ),
    ] = "partrec"

    def get_pipeline_root(self, paths: Paths) -> str:
        return self.pipeline_root.rstrip("/") or uris.join(paths.data, "pipelines")
