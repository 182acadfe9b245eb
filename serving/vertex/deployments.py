"""Manages the endpoint's deployed models and its traffic split."""

from dataclasses import dataclass
from typing import Any

from ...core.errors import SettingsError
from ...core.gcp import vertex
from ...core.gcp.clients import CloudError, GcpSettings, translate_api_errors
from .calls import Resource, call_api, import_api_errors
from .settings import EndpointSettings


@dataclass(frozen=True)
class MachineConfig:
    machine_type: str
    min_replicas: int
    max_replicas: int
    service_account: str


@dataclass(frozen=True)
class Deployment:
    id: str
    version_id: str
    machine_config: MachineConfig
    traffic_percent: int


class Deployments(Resource):
    def __init__(self, gcp: GcpSettings, settings: EndpointSettings) -> None:
        super().__init__(
            vertex.create_vertex_client("Endpoint", gcp), settings.get_resource_name(gcp)
        )
        self._parent, self._endpoint_id = gcp.parent, settings.name
        self._machine_config = MachineConfig(
            settings.machine_type,
            settings.min_replicas,
            settings.max_replicas,
            settings.service_account,
        )

    def list_deployments(self) -> list[Deployment]:
        if (endpoint := self._get_endpoint()) is None:
            return []
        model_ids = set(map(_get_model_id, endpoint.deployed_models))
        if foreign_model_ids := model_ids - {self._endpoint_id}:
            raise SettingsError(
                f"Endpoint {self._endpoint_id} serves model {min(foreign_model_ids)}, "
                "which partrec did not deploy; choose another endpoint.name."
            )
        return [
            _parse_deployment(each, endpoint.traffic_split) for each in endpoint.deployed_models
        ]

    def get_traffic_split(self) -> dict[str, int]:
        return {
            each.id: each.traffic_percent
            for each in self.list_deployments()
            if each.traffic_percent
        }

    def deploy_version(
        self, version_id: str, model_resource_name: str, display_name: str
    ) -> Deployment:
        """Return the version's deployment with the configured machines, creating it if necessary.

        A new deployment gets no traffic, so it is harmless if it completes after the caller exits.
        """
        machine_config = self._machine_config
        deployed_model = {
            "model": model_resource_name,
            "display_name": display_name,
            "service_account": machine_config.service_account,
            "dedicated_resources": {
                "machine_spec": {"machine_type": machine_config.machine_type},
                "min_replica_count": machine_config.min_replicas,
                "max_replica_count": machine_config.max_replicas,
            },
        }

        def find_deployment() -> Deployment | None:
            for each in self.list_deployments():
                if (each.version_id, each.machine_config) == (version_id, machine_config):
                    return each
            return None

        def build_request() -> dict[str, Any] | None:
            if find_deployment():
                return None
            return {"endpoint": self.name, "deployed_model": deployed_model}

        self.run_operation(
            f"create {self.name}", self.client.create_endpoint, self._build_create_request
        )
        self.run_operation(
            f"deploy version {display_name}", self.client.deploy_model, build_request
        )
        if deployment := find_deployment():
            return deployment
        raise CloudError(
            f"Version {display_name} was undeployed by a concurrent command; try again."
        )

    def set_traffic_split(self, split: dict[str, int]) -> None:
        """`split` maps deployment ids to percentages that sum to 100. Empty stops all traffic."""
        if split != self.get_traffic_split():
            with translate_api_errors(f"set the traffic split of {self.name}"):
                call_api(
                    self.client.update_endpoint,
                    endpoint={"name": self.name, "traffic_split": split},
                    update_mask={"paths": ["traffic_split"]},
                )

    def undeploy_idle(self) -> None:
        """Undeploy the deployments that have no traffic, which releases their machines."""

        def build_request() -> dict[str, Any] | None:
            idle_ids = [each.id for each in self.list_deployments() if not each.traffic_percent]
            return {"endpoint": self.name, "deployed_model_id": idle_ids[0]} if idle_ids else None

        self.wait_for_pending_operations()
        for deployment in self.list_deployments():
            if not deployment.traffic_percent:
                self.run_operation(
                    f"undeploy from {self.name}", self.client.undeploy_model, build_request
                )

    def _get_endpoint(self) -> Any:
        with translate_api_errors(f"read {self.name}"):
            try:
                return call_api(self.client.get_endpoint, name=self.name)
            except import_api_errors().NotFound:
                return None

    def _build_create_request(self) -> dict[str, Any] | None:
        if self._get_endpoint() is not None:
            return None
        endpoint = {"display_name": self._endpoint_id}
        return {"parent": self._parent, "endpoint_id": self._endpoint_id, "endpoint": endpoint}


def _get_model_id(deployed_model: Any) -> str:
    return deployed_model.model.rpartition("/")[2].partition("@")[0]


def _parse_deployment(deployed_model: Any, split: Any) -> Deployment:
    resources = deployed_model.dedicated_resources
    machine_config = MachineConfig(
        resources.machine_spec.machine_type,
        resources.min_replica_count,
        resources.max_replica_count,
        deployed_model.service_account,
    )
    return Deployment(
        deployed_model.id,
        deployed_model.model_version_id,
        machine_config,
        split.get(deployed_model.id, 0),
    )
