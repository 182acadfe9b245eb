"""Online prediction on the endpoint, for callers and for probing a deployment."""

import itertools
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ...catalogue.request_values import RequestError, normalize_integer
from ...core.experiments import Experiment
from ...core.gcp import vertex
from ...core.gcp.clients import CloudError, GcpSettings, import_optional, translate_api_errors
from ...core.recommendation_ids import TREATMENT_ARM
from ...recommender.api import Prediction, parse_instance
from .calls import CALL_TIMEOUT_SECONDS, import_api_errors, retry_on_conflict
from .settings import EndpointSettings
from .versions import ModelVersion

# Tests the key: a server without it rejects any `user_id`; one with it returns popular parts.
_UNKNOWN_USER_INSTANCE = {"user_id": "partrec-check", "k": 1}
_RETRY_TIMEOUT_SECONDS = 30
_PROBE_INTERVAL_SECONDS = 0.2
_PROPAGATION_PROBE_COUNT = 3000  # 10 minutes: Vertex does not report when a split takes effect
# A request cannot select its deployment. With this many expected hits, the probability that the
# deployment receives no probe is at most exp(-14) < 1e-6.
_EXPECTED_HIT_COUNT = 14
_CANARY_INTERVAL_SECONDS = 10


class PredictionClient:
    def __init__(self, gcp: GcpSettings, settings: EndpointSettings) -> None:
        self._endpoint = settings.get_resource_name(gcp)
        self._client = vertex.create_vertex_client("Prediction", gcp)

    def predict(self, instance: Mapping[str, Any]) -> Prediction:
        parse_instance(instance)
        api_errors = import_api_errors()
        with translate_api_errors(f"query {self._endpoint}"):
            try:
                return self._send_request(instance)[1]
            except api_errors.InvalidArgument as error:
                raise RequestError(f"The endpoint rejected the request: {error.message}") from None
            except api_errors.NotFound:
                raise CloudError(
                    f"There is no {self._endpoint} yet; `partrec run` deploys a model to it."
                ) from None

    def is_healthy(self) -> bool:
        try:
            self._send_request(_UNKNOWN_USER_INSTANCE)
        except (CloudError, import_api_errors().GoogleAPIError):
            return False
        return True

    def wait_until_routed(self, deployment_id: str) -> None:
        """Wait for `deployment_id` to respond. Ignore errors: the previous one may cause them."""
        deadline = time.monotonic() + _PROPAGATION_PROBE_COUNT * _PROBE_INTERVAL_SECONDS
        while time.monotonic() < deadline:
            with suppress(CloudError, import_api_errors().GoogleAPIError):
                if self._send_request(_UNKNOWN_USER_INSTANCE)[0] == deployment_id:
                    return
            time.sleep(_PROBE_INTERVAL_SECONDS)

    def check_deployment(
        self,
        deployment_id: str,
        version: ModelVersion,
        experiment: Experiment | None,
        traffic_percent: int,
        minutes: float = 0,
    ) -> None:
        """Raise unless `deployment_id` serves valid predictions of `version` for `minutes`.

        `traffic_percent` is its part of the traffic split, which determines the probe count.
        """
        probe = partial(self._probe_deployment, deployment_id, version, experiment, traffic_percent)
        with translate_api_errors(f"get a prediction from version {version.name}"):
            popular_prediction = probe(_UNKNOWN_USER_INSTANCE)
            deadline = time.monotonic() + 60 * minutes  # starts once the split is in effect
            while True:
                instance = {"history": [popular_prediction.components[0].componentId], "k": 1}
                probe(instance)
                if experiment:
                    prediction = probe(instance | {"session_id": _find_session_id(experiment)})
                    if not _is_from_treatment(prediction, experiment):
                        raise CloudError(
                            f"Version {version.name} did not serve the treatment of experiment "
                            f"{experiment.number} on Vertex; see the endpoint's logs, or run "
                            "`partrec experiment stop`."
                        )
                if time.monotonic() >= deadline:
                    return
                time.sleep(_CANARY_INTERVAL_SECONDS)
                popular_prediction = probe(_UNKNOWN_USER_INSTANCE)

    def _probe_deployment(
        self,
        deployment_id: str,
        version: ModelVersion,
        experiment: Experiment | None,
        traffic_percent: int,
        instance: dict[str, Any],
    ) -> Prediction:
        failure = "served no request"
        for _ in range(_PROPAGATION_PROBE_COUNT + _EXPECTED_HIT_COUNT * 100 // traffic_percent):
            try:
                responder_id, prediction = self._send_request(instance)
            except (
                import_api_errors().FailedPrecondition
            ) as error:  # no traffic split is in effect yet
                failure = f"served no request ({error.message})"
                time.sleep(_PROBE_INTERVAL_SECONDS)
                continue
            expected_version = version.model_version
            if experiment and _is_from_treatment(prediction, experiment):
                expected_version = experiment.treatment_version or expected_version
            if responder_id != deployment_id:
                time.sleep(_PROBE_INTERVAL_SECONDS)
            elif prediction.model_version != expected_version:
                failure = f"responded as version {prediction.model_version}"
                break
            elif not prediction.components:
                failure = "returned no recommendations"
                break
            else:
                return prediction
        raise CloudError(f"Version {version.name} {failure} on Vertex; see the endpoint's logs.")

    def _send_request(self, instance: Mapping[str, Any]) -> tuple[str, Prediction]:
        """Return the id of the deployment that served `instance`, and its prediction."""
        json_format = import_optional("google.protobuf.json_format")
        value = json_format.ParseDict(
            instance, import_optional("google.protobuf.struct_pb2").Value()
        )

        def send_once() -> Any:
            try:
                return self._client.predict(
                    endpoint=self._endpoint, instances=[value], timeout=CALL_TIMEOUT_SECONDS
                )
            except (
                import_api_errors().InternalServerError
            ):  # a retry would hide a canary's failures
                raise CloudError(f"A request failed in {self._endpoint}; see its logs.") from None

        response = retry_on_conflict(send_once, _RETRY_TIMEOUT_SECONDS)
        predictions = json_format.MessageToDict(type(response).pb(response)).get("predictions")
        try:
            [prediction] = convert_predictions(predictions)
        except (msgspec.ValidationError, ValueError):
            raise CloudError(
                f"{self._endpoint} did not return a prediction; check that endpoint.image "
                "is partrec's serving image."
            ) from None
        return response.deployed_model_id, prediction


def convert_predictions(values: Any) -> list[Prediction]:
    """`values` is decoded JSON from Vertex, which turns integers such as `total` into doubles."""
    restored = json.loads(json.dumps(values), parse_float=lambda x: normalize_integer(float(x)))
    return msgspec.convert(restored, list[Prediction])


def _find_session_id(experiment: Experiment) -> str:
    """A session id in the treatment arm."""
    session_ids = (f"partrec-check-{index}" for index in itertools.count())
    return next(each for each in session_ids if experiment.assign_arm(each) == TREATMENT_ARM)


def _is_from_treatment(prediction: Prediction, experiment: Experiment) -> bool:
    return prediction.recommendation_id.split(".")[2:3] == [experiment.format_arm(TREATMENT_ARM)]
