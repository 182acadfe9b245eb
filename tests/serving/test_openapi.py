"""Requests that are generated from the server's OpenAPI description."""

import random
from collections import Counter

import msgspec
import pytest

from partrec.serving import openapi
from tests.fuzzing import generate_text
from tests.serving.in_process_app import post_instances, start_app
from tests.serving.small_catalogue import PARTS, create_catalogue_workspace

FIELD_NAMES = ["maker", "family", "qualified", "stock", "Capacitance", "Tolerance", "Package"]
EXTREME_VALUES = [None, True, 0, -1.5, 1e308, 10**400, "", "_", [], {}]


class RequestGenerator:
    """Follows the keywords that the description uses. Strings are often known names."""

    def __init__(self, document, part_ids):
        self._schemas, self._part_ids = document["components"]["schemas"], part_ids
        self._rng = random.Random(0)

    def generate_value(self, schema):
        rng = self._rng
        match schema:
            case {"$ref": reference}:
                return self.generate_value(self._schemas[reference.rpartition("/")[2]])
            case {"anyOf": choices}:
                return self.generate_value(rng.choices(choices, [9, 1])[0])
            case {"enum": values}:
                return rng.choice(values)
            case {"properties": properties, "required": required}:
                optional = rng.sample([*properties], rng.randint(0, min(3, len(properties))))
                return {key: self.generate_value(properties[key]) for key in required or optional}
            case {"type": "object"}:
                value_schema = schema.get("additionalProperties", {})
                return {rng.choice(FIELD_NAMES): self.generate_value(value_schema)}
            case {"type": "array", "items": item_schema}:
                return [self.generate_value(item_schema) for _ in range(rng.choice([0, 1, 1, 2]))]
            case {"type": "integer", "minimum": minimum}:
                return rng.choice([minimum, minimum + 2, schema.get("maximum", 2**64)])
            case {"type": "string"}:
                return rng.choice(
                    [generate_text(rng), rng.choice(self._part_ids), rng.choice(FIELD_NAMES)]
                )
            case {"type": "boolean"}:
                return rng.random() < 0.9
            case {"type": "null"}:
                return None
        assert not schema, f"The generator does not support {schema}."
        value = rng.choice([generate_text(rng), rng.choice(EXTREME_VALUES)])
        return rng.choice([value, [value], {"min": value}, {"min": 0, "max": value}])


def assert_is_described(document, path, method, response):
    """Each schema is generated from the type of its name. Decoding would drop an unknown field."""
    responses = document["paths"][path][method]["responses"]
    assert str(response.status_code) in responses, response.request.content
    media_type = response.headers["content-type"].partition(";")[0]
    schema = responses[str(response.status_code)]["content"][media_type]["schema"]
    if media_type == "application/json":
        body_type = getattr(openapi, schema["$ref"].rpartition("/")[2])
        body = msgspec.json.decode(response.content, type=body_type)
        assert response.json().items() <= msgspec.json.decode(msgspec.json.encode(body)).items()


@pytest.mark.parametrize("has_model", [True, False])
def test_every_response_matches_the_description(synthetic, bundle, tmp_path, has_model):
    source = bundle if has_model else create_catalogue_workspace(tmp_path).settings.paths.registry
    part_ids = synthetic.ids if has_model else [part["componentId"] for part in PARTS]
    with start_app(source, tmp_path) as client:
        document = client.get("/openapi.json").json()
        generator, statuses = RequestGenerator(document, part_ids), Counter()
        for path, operations in document["paths"].items():
            if "get" in operations:
                assert_is_described(document, path, "get", client.get(path))
                continue
            schema = operations["post"]["requestBody"]["content"]["application/json"]["schema"]
            for _ in range(150):
                response = client.post(path, json=generator.generate_value(schema))
                assert_is_described(document, path, "post", response)
                statuses[response.status_code] += 1
    assert statuses.keys() == {200, 400} and statuses[200] > 150


def test_a_placeholder_in_a_filter_matches_no_part(tmp_path):
    registry = create_catalogue_workspace(tmp_path).settings.paths.registry
    with start_app(registry, tmp_path) as client:
        response = post_instances(client, {"query": "", "filter": {"Capacitance": "_"}})
    assert response.json()["predictions"][0]["total"] == 0
