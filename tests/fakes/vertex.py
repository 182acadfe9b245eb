"""A fake of Vertex's models, endpoints and online prediction, with the documented limits."""

import itertools
import json
import random
import re
from dataclasses import dataclass
from functools import partial

from google.cloud import aiplatform_v1 as api
from google.longrunning import operations_pb2
from google.protobuf import empty_pb2, json_format
from grpc import StatusCode

from tests.fakes.rpc import (
    RpcError,
    create_done_operation,
    get_resource,
    require_argument,
    require_precondition,
)

PROJECT, REGION = "acme", "us-central1"
_PROJECT_NUMBER = "4815162342"  # responses use this, even if the request used the project id
_PARENT = f"projects/{_PROJECT_NUMBER}/locations/{REGION}"
_MAX_BODY_BYTES = 1_500_000
_GRPC_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    429: StatusCode.RESOURCE_EXHAUSTED,
    503: StatusCode.UNAVAILABLE,
}
_METHODS = {
    "Model": "UploadModel ListModelVersions MergeVersionAliases DeleteModelVersion DeleteModel",
    "Endpoint": "CreateEndpoint GetEndpoint UpdateEndpoint DeployModel UndeployModel",
    "Prediction": "Predict",
}


@dataclass
class StoredVersion:
    model: api.Model
    copy_uri: str  # Vertex's copy of the artifacts


class FakeVertex:
    """Operations take `operation_seconds` on `clock`. See also `google.inject_failures`.

    `start_container(container_spec, environment)` returns a container with three methods:
    `is_healthy(route)`, which raises ChildProcessError if it has exited; `post(route, body)`, which
    returns (status, body); and `stop()`.
    """

    def __init__(self, google, bucket, start_container, clock):
        self.start_container = start_container
        self.models = {}  # StoredVersions by model id and version id
        self.endpoints = {}  # by id
        self.containers = {}  # by deployed model id
        self.splits = []  # every traffic split that was set, by version id
        self.operation_seconds = 15
        self.split_delay_seconds = 3  # until predictions follow a new traffic split
        self._split_changes = {}  # by endpoint name: (effective time, split), oldest first
        self.page_size = 1  # an empty page precedes each page
        self.observer = lambda method: None  # runs before each call; may raise RpcError
        self._bucket, self._clock = bucket, clock
        self._managed_bucket_uri = bucket.add_bucket("vertex-managed")
        self._operations, self._pending_operations = {}, {}
        self._id_counter = itertools.count(1001)
        self._last_version = {}
        self._random = random.Random(0)
        for service, methods in _METHODS.items():
            for method in methods.split():
                self._register_method(
                    google, f"google.cloud.aiplatform.v1.{service}Service", method, api
                )
        for method in ("GetOperation", "ListOperations"):
            self._register_method(google, "google.longrunning.Operations", method, operations_pb2)

    def stop(self):
        while self.containers:
            self.containers.popitem()[1].stop()

    def _register_method(self, google, service, method, types):
        handler = getattr(self, re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", method))

        def handle_call(request):
            self.observer(method)
            self._advance_operations()
            return handler(request)

        google.add_handler(service, method, getattr(types, f"{method}Request"), handle_call)

    # Operations

    def _start_operation(self, resource, finish_operation):
        """`finish_operation` returns the response, or None if the operation is still running."""
        name = f"{resource}/operations/{next(self._id_counter)}"
        self._operations[name] = operations_pb2.Operation(name=name)
        self._pending_operations[name] = (
            self._clock.monotonic() + self.operation_seconds,
            finish_operation,
        )
        return self._operations[name]

    def _advance_operations(self):
        for name, (due_time, finish_operation) in list(self._pending_operations.items()):
            try:
                if self._clock.monotonic() < due_time or (response := finish_operation()) is None:
                    continue
                self._operations[name] = create_done_operation(response, name)
            except RpcError as rpc_error:
                error = {"code": rpc_error.args[0].value[0], "message": rpc_error.args[1]}
                self._operations[name] = operations_pb2.Operation(name=name, done=True, error=error)
            del self._pending_operations[name]

    def _get_operation(self, request):
        return self._operations[request.name]

    def _list_operations(self, request):
        prefix = f"{_canonicalize_name(request.name)}/operations/"
        operations = [each for name, each in self._operations.items() if name.startswith(prefix)]
        page, token = _paginate(operations, request.page_token, 10)
        return operations_pb2.ListOperationsResponse(operations=page, next_page_token=token)

    # Models

    def _upload_model(self, request):
        model, spec = api.Model(request.model), request.model.container_spec
        require_argument(
            _canonicalize_name(request.parent) == _PARENT, "The parent is not this location."
        )
        require_argument(
            bool(request.model_id) != bool(request.parent_model), "Set model_id or parent_model."
        )
        require_argument(0 < len(model.display_name) <= 128, "The display name is required.")
        require_argument(
            spec.image_uri.startswith(f"{REGION}-docker.pkg.dev/"),
            "The image is not in this region.",
        )
        require_argument(
            not any(v.name.startswith("AIP_") for v in spec.env), "AIP_ names are reserved."
        )
        for text in (*model.labels.keys(), *model.labels.values()):
            require_argument(re.fullmatch(r"[a-z0-9_-]{0,64}", text), "A label is malformed.")
        if request.parent_model:
            self._find_versions(request.parent_model)
        else:
            require_argument(
                re.fullmatch(r"[a-z_][a-z0-9_-]{0,62}", request.model_id), "Invalid model id."
            )
            if request.model_id in self.models:
                raise RpcError(StatusCode.ALREADY_EXISTS, "The model exists.")
        model_id = request.model_id or _get_resource_id(request.parent_model)
        files = self._bucket.read_objects(f"{model.artifact_uri}/")
        require_argument(
            model.artifact_uri.startswith("gs://") and files, "There are no artifacts."
        )

        def finish_operation():
            versions = self.models.setdefault(model_id, {})
            number = self._last_version[model_id] + 1 if versions else 1
            self._last_version[model_id] = number
            model.name, model.version_id = f"{_PARENT}/models/{model_id}@{number}", str(number)
            copy_uri = f"{self._managed_bucket_uri}/{next(self._id_counter)}/artifacts"
            for uri, data in files.items():
                self._bucket.put(copy_uri + uri.removeprefix(model.artifact_uri), data)
            aliases = {*model.version_aliases, *([] if versions else ["default"])}
            versions[model.version_id] = StoredVersion(model, copy_uri)
            self._merge_version_aliases(
                api.MergeVersionAliasesRequest(name=model.name, version_aliases=aliases)
            )
            name = model.name.partition("@")[0]
            return api.UploadModelResponse(model=name, model_version_id=model.version_id)

        return self._start_operation(f"{_PARENT}/models/{model_id}", finish_operation)

    def _list_model_versions(self, request):
        models = [each.model for each in reversed(self._find_versions(request.name).values())]
        page, token = _paginate(models, request.page_token, self.page_size)
        return api.ListModelVersionsResponse(models=page, next_page_token=token)

    def _merge_version_aliases(self, request):
        target = self._find_version(request.name).model
        for version in self._find_versions(request.name).values():
            aliases = [a for a in version.model.version_aliases if a not in request.version_aliases]
            version.model.version_aliases = aliases
        target.version_aliases = [*target.version_aliases, *request.version_aliases]
        return target

    def _delete_model_version(self, request):
        version, versions = self._find_version(request.name), self._find_versions(request.name)
        require_precondition(len(versions) > 1, "The only version cannot be deleted.")
        require_precondition(
            "default" not in version.model.version_aliases, "The default version cannot be deleted."
        )
        return self._delete_versions(_get_resource_id(request.name), [version])

    def _delete_model(self, request):
        return self._delete_versions(
            _get_resource_id(request.name), list(self._find_versions(request.name).values())
        )

    def _delete_versions(self, model_id, versions):
        deployed = {
            f"{each.model}@{each.model_version_id}"
            for endpoint in self.endpoints.values()
            for each in endpoint.deployed_models
        }
        require_precondition(
            all(v.model.name not in deployed for v in versions), "The model is deployed."
        )

        def finish_operation():
            objects = self._bucket.buckets[self._managed_bucket_uri.removeprefix("gs://")].objects
            for version in versions:
                del self.models[model_id][version.model.version_id]
                for uri in self._bucket.read_objects(f"{version.copy_uri}/"):
                    del objects[uri.removeprefix(f"{self._managed_bucket_uri}/")]
            if not self.models[model_id]:
                del self.models[model_id]
            return empty_pb2.Empty()

        return self._start_operation(f"{_PARENT}/models/{model_id}", finish_operation)

    def _find_versions(self, name):
        return get_resource(self.models, _get_resource_id(name))

    def _find_version(self, name):
        versions, version_key = self._find_versions(name), name.partition("@")[2] or "default"
        aliased = {alias: v for v in versions.values() for alias in v.model.version_aliases}
        return get_resource(versions | aliased, version_key)

    # Endpoints

    def _create_endpoint(self, request):
        name = f"{_canonicalize_name(request.parent)}/endpoints/{request.endpoint_id}"
        require_argument(
            re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", _get_resource_id(name)),
            "Invalid endpoint id.",
        )
        require_argument(request.endpoint.display_name, "The display name is required.")
        if request.endpoint_id in self.endpoints:
            raise RpcError(StatusCode.ALREADY_EXISTS, "The endpoint exists.")
        endpoint = api.Endpoint(request.endpoint, name=name)
        return self._start_operation(
            name, partial(self.endpoints.setdefault, _get_resource_id(name), endpoint)
        )

    def _get_endpoint(self, request):
        return self._find_endpoint(request.name)

    def _update_endpoint(self, request):
        endpoint = self._find_endpoint(request.endpoint.name)
        require_argument(
            list(request.update_mask.paths) == ["traffic_split"], "Unexpected update mask."
        )
        self._set_traffic_split(endpoint, dict(request.endpoint.traffic_split))
        return endpoint

    def _set_traffic_split(self, endpoint, split):
        versions = {each.id: each.model_version_id for each in endpoint.deployed_models}
        require_argument(
            split.keys() <= versions.keys(), "The split names a model that is not deployed."
        )
        require_argument(not split or sum(split.values()) == 100, "The split must add up to 100.")
        endpoint.traffic_split = split
        effective_time = self._clock.monotonic() + self.split_delay_seconds
        self._split_changes.setdefault(endpoint.name, []).append((effective_time, dict(split)))
        self.splits.append({versions[each]: percent for each, percent in split.items()})

    def _deploy_model(self, request):
        endpoint = self._find_endpoint(request.endpoint)
        version = self._find_version(request.deployed_model.model)
        deployed = api.DeployedModel(request.deployed_model, id=str(next(self._id_counter)))
        deployed.model, _, deployed.model_version_id = version.model.name.partition("@")
        resources, spec = deployed.dedicated_resources, version.model.container_spec
        require_argument(resources.machine_spec.machine_type, "A machine type is required.")
        require_argument(
            1 <= resources.min_replica_count <= resources.max_replica_count,
            "Invalid replica counts.",
        )
        route = f"/v1/endpoints/{_get_resource_id(endpoint.name)}/deployedModels/{deployed.id}"
        environment = {
            **{variable.name: variable.value for variable in spec.env},
            "AIP_HTTP_PORT": str(spec.ports[0].container_port if spec.ports else 8080),
            "AIP_HEALTH_ROUTE": spec.health_route or route,
            "AIP_PREDICT_ROUTE": spec.predict_route or f"{route}:predict",
            "AIP_STORAGE_URI": version.copy_uri,
            "AIP_ENDPOINT_ID": _get_resource_id(endpoint.name),
            "AIP_MODEL_NAME": _get_resource_id(endpoint.name),
            "AIP_DEPLOYED_MODEL_ID": deployed.id,
            "AIP_VERSION_NAME": deployed.id,
            "AIP_PROJECT_NUMBER": _PROJECT_NUMBER,
            "AIP_MACHINE_TYPE": resources.machine_spec.machine_type,
            "AIP_MODE": "PREDICTION",
            "AIP_MODE_VERSION": "1.0.0",
            "AIP_FRAMEWORK": "CUSTOM_CONTAINER",
        }
        container = self.containers[deployed.id] = self.start_container(spec, environment)
        container.predict_route = environment["AIP_PREDICT_ROUTE"]

        def finish_operation():
            try:
                if not container.is_healthy(environment["AIP_HEALTH_ROUTE"]):
                    return None
            except ChildProcessError as error:
                self.containers.pop(deployed.id).stop()
                message = f"Model server exited unexpectedly. {error}"
                raise RpcError(StatusCode.FAILED_PRECONDITION, message) from None
            endpoint.deployed_models.append(deployed)
            if split := request.traffic_split:
                self._set_traffic_split(
                    endpoint, {deployed.id if k == "0" else k: split[k] for k in split}
                )
            return api.DeployModelResponse(deployed_model=deployed)

        return self._start_operation(endpoint.name, finish_operation)

    def _undeploy_model(self, request):
        endpoint, removed_id = self._find_endpoint(request.endpoint), request.deployed_model_id
        get_resource({each.id: each for each in endpoint.deployed_models}, removed_id)
        if request.traffic_split:
            self._set_traffic_split(endpoint, dict(request.traffic_split))

        def finish_operation():
            remaining = [each for each in endpoint.deployed_models if each.id != removed_id]
            require_precondition(
                not remaining or not endpoint.traffic_split.get(removed_id),
                "The deployed model has traffic.",
            )
            endpoint.deployed_models = remaining
            endpoint.traffic_split.pop(removed_id, None)
            self.containers.pop(removed_id).stop()
            return api.UndeployModelResponse()

        return self._start_operation(endpoint.name, finish_operation)

    def _find_endpoint(self, name):
        return get_resource(self.endpoints, _get_resource_id(name))

    # Prediction

    def _get_effective_split(self, endpoint):
        changes = self._split_changes.get(endpoint.name, [])
        splits = [split for time, split in changes if time <= self._clock.monotonic()]
        split = splits[-1] if splits else {}
        return {key: split[key] for key in sorted(split) if key in self.containers}

    def _predict(self, request):
        split = self._get_effective_split(self._find_endpoint(request.endpoint))
        require_precondition(split, 'The endpoint is misconfigured, "traffic_split" is not set.')
        [deployment_id] = self._random.choices(list(split), list(split.values()))
        request_json = json_format.MessageToJson(api.PredictRequest.pb(request))
        fields = json.loads(
            request_json, parse_int=float
        )  # protobuf's Value stores numbers as doubles
        del fields["endpoint"]
        body = json.dumps(fields).encode()
        require_argument(len(body) <= _MAX_BODY_BYTES, "The request is too large.")
        container = self.containers[deployment_id]
        status, response_body = container.post(container.predict_route, body)
        if status != 200:
            raise RpcError(_GRPC_CODES.get(status, StatusCode.INTERNAL), response_body.decode())
        require_precondition(len(response_body) <= _MAX_BODY_BYTES, "The response is too large.")
        response = api.PredictResponse.pb()(deployed_model_id=deployment_id)
        return json_format.Parse(response_body, response, ignore_unknown_fields=True)


def _canonicalize_name(name):
    return name.replace(f"projects/{PROJECT}/", f"projects/{_PROJECT_NUMBER}/")


def _get_resource_id(name):
    require_argument(
        _canonicalize_name(name).startswith(f"{_PARENT}/"), "The name is not in this location."
    )
    return name.rpartition("/")[2].partition("@")[0]


def _paginate(items, token, size):
    """Return a page of `items` and the next token. An empty page precedes each full one."""
    number = int(token or 0)
    start = number // 2 * size
    page = items[start : start + size] if number % 2 else []
    return page, str(number + 1) if start + len(page) < len(items) else ""
