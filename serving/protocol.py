"""The body of a predict request, as Vertex, KServe and TF Serving send it."""

from typing import Any

import msgspec

from ..catalogue.request_values import RequestError
from ..core.byte_order_mark import strip_bom
from ..recommender.api import Instance, Prediction, parse_instance
from .settings import ServerSettings

MAX_FILTER_VALUES = 1000
_PREDICTION_FIELDS = msgspec.structs.fields(Prediction)


class RequestBody(msgspec.Struct, forbid_unknown_fields=True):
    instances: list[dict[str, Any]] | None = None
    parameters: dict[str, Any] | None = None  # defaults for every instance
    inputs: dict[str, list] | None = None  # TF Serving's columnar alternative to `instances`
    signature_name: str | None = None  # sent by TF Serving's clients, and ignored

    def get_rows(self) -> list[dict[str, Any]]:
        if self.instances is not None and self.inputs is None:
            return self.instances
        if self.instances is not None or self.inputs is None:
            raise RequestError("The body must have either `instances` or `inputs`.")
        if len({len(column) for column in self.inputs.values()}) > 1:
            raise RequestError("The lists in `inputs` must have the same length.")
        rows = zip(*self.inputs.values(), strict=True)
        return [dict(zip(self.inputs, row, strict=True)) for row in rows]

    def encode_response(self, predictions: list[Prediction]) -> bytes:
        if self.inputs is None:
            return msgspec.json.encode({"predictions": predictions})
        columns = {}
        for field in _PREDICTION_FIELDS:
            values = [getattr(prediction, field.name) for prediction in predictions]
            if field.required or any(value is not None for value in values):  # as in rows
                columns[field.name] = values
        return msgspec.json.encode({"outputs": columns})


_decode_body = msgspec.json.Decoder(RequestBody).decode


def parse_request(body: bytes, limits: ServerSettings) -> tuple[RequestBody, list[Instance]]:
    """Decode `body`. Raise RequestError if it is malformed or exceeds one of `limits`."""
    try:
        request_body = _decode_body(strip_bom(body))
    except msgspec.ValidationError as error:
        raise RequestError.from_validation_error(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(
            f'The body must be JSON like {{"instances": [{{}}]}}: {error}.'
        ) from None
    except RecursionError:
        raise RequestError("The body is nested too deeply.") from None
    rows = request_body.get_rows()
    _check_limit("`instances`", len(rows), limits.max_instances)
    instances = []
    for index, row in enumerate(rows):
        try:
            instance = parse_instance(
                request_body.parameters | row if request_body.parameters else row
            )
            _check_limits(instance, limits)
        except RequestError as error:
            raise add_instance_index(index, error) from None
        instances.append(instance)
    ranked_count = sum(instance.page_end for instance in instances)
    _check_limit("The sum of `k` and `offset`", ranked_count, limits.max_results)
    diversified_count = sum(instance.page_end for instance in instances if instance.max_per)
    # With `max_per`, each result may need a separate search.
    _check_limit("The sum of `k` and `offset` with `max_per`", diversified_count, limits.max_k)
    # `parameters` could otherwise repeat the longest filters for every instance.
    filter_value_count = sum(
        _count_filter_values(each) for instance in instances for each in instance.filter.values()
    )
    _check_limit("The sum of `filter` values", filter_value_count, limits.max_results)
    return request_body, instances


def add_instance_index(index: int, error: RequestError) -> RequestError:
    return RequestError(f"instances[{index}]: {error}")


def _check_limits(instance: Instance, limits: ServerSettings) -> None:
    _check_limit("`k`", instance.page_size, limits.max_k)
    _check_limit("`history`", len(instance.history), limits.max_history)
    _check_limit("`exclude`", len(instance.exclude), limits.max_history)
    for name, condition in instance.filter.items():
        _check_limit(f"`filter.{name}`", _count_filter_values(condition), MAX_FILTER_VALUES)


def _count_filter_values(condition: Any) -> int:
    return len(condition) if isinstance(condition, list) else 1


def _check_limit(label: str, size: int, max_size: int) -> None:
    if size > max_size:
        raise RequestError(f"{label} is limited to {max_size:,}, and this request has {size:,}.")
