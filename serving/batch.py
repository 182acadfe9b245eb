"""Batch prediction for many users, parts or queries, written with one row per result."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..catalogue.request_values import RequestError
from ..core.errors import DataError
from ..core.tabular.headers import normalize_header
from ..core.tabular.readers import open_table_reader
from ..core.tabular.table_files import UTF8, TextEncoding
from ..core.tabular.value_parsing import parse_booleans, to_trimmed_text
from ..core.tabular.writers import TableLayout, TableOutput
from ..recommender.api import Instance, Prediction, parse_instance, split_part_names
from ..recommender.recommender import Recommender
from .formatting import format_differences

INPUT_COLUMNS = (
    *("user_id", "history", "similar_to", "viewed_with", "exclude", "query", "candidates"),
    *("min_grade", "sort", "offset", "include_viewed", "placement", "session_id"),
)
_LIST_COLUMNS = ("history", "exclude", "candidates")
BATCH_SIZE = 4096
_STRING, _STRING_LIST = pa.string(), pa.list_(pa.string())
_SCHEMA = pa.schema(
    {
        "instance": pa.int64(),
        "user": _STRING,
        "part": _STRING,
        "rank": pa.int32(),
        "componentId": _STRING,
        "componentNumber": _STRING,
        "score": pa.float32(),
        "why": _STRING,
        "source": _STRING,
        "unknown": _STRING_LIST,
        "model_version": _STRING,
        "grade": _STRING,
        "differences": _STRING,
        "query": _STRING,
        "total": pa.int64(),
        "unmatched": _STRING_LIST,
        "requirements": _STRING,
        "recommendation_id": _STRING,
    }
)


@dataclass
class BatchSummary:
    instance_count: int = 0
    empty_count: int = 0  # instances without a result, and so without a row


def read_instances(uri: str, encoding: TextEncoding = UTF8) -> Iterator[dict[str, Any]]:
    """Yield the non-empty fields of each row of a table. A list in a text cell uses commas."""
    with open_table_reader(uri, INPUT_COLUMNS, encoding) as reader:
        headers = [normalize_header(header) for header in reader.headers]
        names = [name for name in INPUT_COLUMNS if normalize_header(name) in headers]
        if not names:
            raise DataError(
                f"{uri} has none of the columns {', '.join(INPUT_COLUMNS)}; add a header row."
            )
        if duplicates := [name for name in names if headers.count(normalize_header(name)) > 1]:
            raise DataError(f"{uri} has two columns named {duplicates[0]}; remove one.")
        for batch in reader.read_batches([headers.index(normalize_header(name)) for name in names]):
            for row in zip(*map(_parse_column, names, batch), strict=True):
                fields = zip(names, row, strict=True)
                if any(row):
                    yield {name: value for name, value in fields if value or value is False}


def generate_user_instances(recommender: Recommender) -> Iterator[dict[str, Any]]:
    """Yield an instance for each known user. Its `user_id` is a pseudonym."""
    pseudonyms = recommender.require_bundle().users.pseudonyms.strings
    return ({"user_id": pseudonyms[index]} for index in range(len(pseudonyms)))


def generate_item_instances(recommender: Recommender) -> Iterator[dict[str, Any]]:
    item_store = recommender.catalogue.store
    return (
        {"similar_to": item_store.ids.strings[index]}
        for index in range(item_store.active_item_count)
    )


def write_batch(
    recommender: Recommender,
    raw_instances: Iterable[dict[str, Any]],
    defaults: dict[str, Any],
    output: TableOutput,
    *,
    pseudonymized: bool = False,
    keep_user_ids: bool = False,
) -> BatchSummary:
    """Write the predictions for `raw_instances`.

    `defaults` supplies the fields that an instance lacks. `pseudonymized` means that the user ids
    are already pseudonyms. Other user ids are written as pseudonyms unless `keep_user_ids` is set.
    """
    summary = BatchSummary()

    def generate_rows() -> Iterator[tuple]:
        requests = (_apply_defaults(fields, defaults) for fields in raw_instances)
        while batch := list(itertools.islice(requests, BATCH_SIZE)):
            results = _predict_batch(recommender, batch, summary.instance_count, pseudonymized)
            for instance, prediction in results:
                user = instance.user_id
                if user and not (pseudonymized or keep_user_ids):
                    user = recommender.pseudonymize_user_id(user)
                yield from _build_rows(summary.instance_count, user, instance, prediction)
                summary.instance_count += 1
                summary.empty_count += not prediction.components

    output.write_rows(TableLayout(_SCHEMA), generate_rows())
    return summary


def _apply_defaults(fields: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A default `min_grade` is only for the instances that request alternatives."""
    return defaults | ({} if "similar_to" in fields else {"min_grade": None}) | fields


def _predict_batch(
    recommender: Recommender, requests: list[dict[str, Any]], first_index: int, pseudonymized: bool
) -> Iterable[tuple[Instance, Prediction]]:
    """An invalid request raises a RequestError that names its instance."""
    try:
        instances = list(map(parse_instance, requests))
        predictions = recommender.predict_many(instances, pseudonymized=pseudonymized)
    except RequestError:
        for index, request in enumerate(requests, first_index):
            try:
                recommender.predict_many([request], pseudonymized=pseudonymized)
            except RequestError as error:
                raise RequestError(f"Instance {index} (from 0): {error}") from None
        raise
    return zip(instances, predictions, strict=True)


def _parse_column(name: str, column: pa.Array) -> list:
    """Text that is not of the column's type is left for `parse_instance` to reject."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return column.to_pylist()
    trimmed_texts = to_trimmed_text(column)
    texts = trimmed_texts.to_pylist()
    if name in _LIST_COLUMNS:
        return [text and split_part_names(text) for text in texts]
    if name == "include_viewed":
        flags = parse_booleans(trimmed_texts).to_pylist()
        return [text if flag is None else flag for text, flag in zip(texts, flags, strict=True)]
    if name == "offset":
        return [int(text) if text and text.isdecimal() else text for text in texts]
    return [text and text.lower() for text in texts] if name == "min_grade" else texts


def _build_rows(
    instance_index: int, user: str | None, instance: Instance, prediction: Prediction
) -> list[tuple]:
    instance_values = (instance_index, user, instance.similar_to or instance.viewed_with)
    unknown = [name for name in prediction.unknown if name != instance.user_id]
    prediction_values = (prediction.source, unknown, prediction.model_version)
    interpretation, requirements = prediction.interpretation, prediction.requirements
    search_values = (instance.query, prediction.total, interpretation and interpretation.unmatched)
    requirements_json = json.dumps(requirements, ensure_ascii=False) if requirements else None
    return [
        (
            *instance_values,
            rank,
            c.componentId,
            c.componentNumber,
            c.score,
            c.why and c.why.text,
            *prediction_values,
            c.match and c.match.grade,
            c.match and format_differences(c.match),
            *search_values,
            requirements_json,
            prediction.recommendation_id,
        )
        for rank, c in enumerate(prediction.components, instance.offset + 1)
    ]
