"""The section of partrec.toml that deploys pushed models to Vertex."""

from typing import Annotated

from msgspec import Meta

from ...core import uris
from ...core.errors import SettingsError
from ...core.gcp.clients import GcpSettings
from ...core.settings import Paths, Section


class EndpointSettings(Section, frozen=True):
    """The Vertex endpoint that pushed models are deployed to."""

    name: Annotated[
        str,
        Meta(
            pattern=r"^([a-z]([a-z0-9-]{0,61}[a-z0-9])?)?$",
            description="The id of the endpoint and of its model, in lower-case letters, digits "
            "and hyphens. Empty means that nothing is deployed.",
        ),
    ] = ""
    image: Annotated[str, Meta(description="The serving image, in Artifact Registry.")] = ""
    service_account: Annotated[
        str, Meta(description="The server's service account. It must be able to read the key.")
    ] = ""
    machine_type: Annotated[
        str, Meta(description="The bundle must fit in its memory.")
    ] = "n1-standard-2"
    min_replicas: Annotated[int, Meta(ge=1, description="Minimum replica count.")] = 1
    max_replicas: Annotated[int, Meta(ge=1, description="Maximum replica count.")] = 2
    canary_percent: Annotated[
        int,
        Meta(
            ge=0, lt=100, description="Traffic sent to a new model during its check; 0 means all."
        ),
    ] = 10
    canary_minutes: Annotated[
        float, Meta(ge=0, description="How long the canary must pass before it gets all traffic.")
    ] = 0.0
    options: Annotated[
        tuple[str, ...], Meta(description='Flags for `partrec serve`, such as ["--workers=2"]')
    ] = ()

    def get_resource_name(self, gcp: GcpSettings) -> str:
        return f"{gcp.parent}/endpoints/{self.name}"

    def require_deployable(self, paths: Paths, gcp: GcpSettings) -> None:
        """Raise SettingsError if a deployment with these settings cannot succeed."""
        gcp.require_project()
        for name in ("image", "service_account"):
            if not getattr(self, name):
                raise SettingsError(
                    f"A Vertex endpoint needs endpoint.{name}; set it in partrec.toml."
                )
        if self.max_replicas < self.min_replicas:
            raise SettingsError(
                f"endpoint.max_replicas ({self.max_replicas}) is less than "
                f"endpoint.min_replicas ({self.min_replicas}); increase it."
            )
        if not paths.data.startswith("gs://"):
            raise SettingsError(
                "Vertex loads models only from Cloud Storage; set paths.data to a gs:// URI."
            )
        if uris.is_local(paths.key):
            raise SettingsError(
                f"The endpoint cannot read the key at {paths.key}; store it in Secret Manager "
                "and set paths.secret."
            )
