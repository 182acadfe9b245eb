"""The server's OpenAPI description, generated from its request and response types."""

from typing import Any

import msgspec

from ..recommender.api import Instance, Prediction
from .settings import ServerSettings


class PredictRequest(msgspec.Struct, forbid_unknown_fields=True):
    instances: list[Instance]
    parameters: Instance | None = None


class PredictResponse(msgspec.Struct):
    predictions: list[Prediction]


class Health(msgspec.Struct):
    status: str
    model_version: str | None
    catalogue_version: str | None
    experiment: int | None = None  # the number of the running one


class Error(msgspec.Struct):
    error: str


def build_document(settings: ServerSettings) -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components(
        [PredictRequest, PredictResponse, Health, Error], "#/components/schemas/{name}"
    )
    schemas["PredictRequest"]["properties"]["instances"]["maxItems"] = settings.max_instances
    fields = schemas["Instance"]["properties"]
    fields["k"]["anyOf"][0]["maximum"] = settings.max_k
    fields["offset"]["maximum"] = settings.max_results - 1
    fields["history"]["maxItems"] = fields["exclude"]["maxItems"] = settings.max_history
    unavailable_response = _describe_body(Error, "No model is loaded yet.")
    predict = {
        "summary": "Recommend parts for each instance",
        "requestBody": {"required": True, **_describe_body(PredictRequest, "The questions.")},
        "responses": {
            "200": _describe_body(PredictResponse, "One prediction for each instance."),
            "400": _describe_body(Error, "Malformed or past a limit; the message names the field."),
            "408": _describe_body(
                Error, f"The request took over {settings.read_timeout_seconds:g} s to arrive."
            ),
            "413": _describe_body(Error, f"The body is over {settings.max_body_bytes:,} bytes."),
            "429": _describe_body(Error, "Too many large requests are waiting."),
            "503": unavailable_response,
        },
    }
    health = {
        "200": _describe_body(Health, "A model is being served."),
        "503": unavailable_response,
    }
    text_content = {"text/plain": {"schema": {"type": "string"}}}
    metrics = {"200": {"description": "Prometheus's text format.", "content": text_content}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "partrec", "version": "1"},
        "paths": {
            "/predict": {"post": predict},
            f"/v1/models/{settings.model_name}:predict": {"post": predict},
            "/health": {"get": {"summary": "Readiness", "responses": health}},
            "/metrics": {"get": {"summary": "Metrics", "responses": metrics}},
        },
        "components": {"schemas": schemas},
    }


def _describe_body(body_type: type, description: str) -> dict[str, Any]:
    schema = {"$ref": f"#/components/schemas/{body_type.__name__}"}
    return {"description": description, "content": {"application/json": {"schema": schema}}}
