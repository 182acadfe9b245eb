"""The properties that TFX's standard components require of a standard artifact."""

import json
from datetime import date

from ..components.steps import TFX_TYPES
from ..core import storage, uris
from ..core.examples import SUMMARY, ExamplesSummary

Properties = dict[str, int | str]

_SPLIT_PREFIX = "Split-"


def read_artifact_properties(name: str, uri: str) -> Properties:
    """Derive the properties from the finished artifact's files, so that the two always agree."""
    match TFX_TYPES.get(name):
        case "Examples":
            formats = {"payload_format": "FORMAT_TF_EXAMPLE", "file_format": "tfrecords_gzip"}
            return {**_read_split_names(uri), **_read_span(uri), **formats}
        case "ExampleStatistics" | "ExampleAnomalies":
            return _read_split_names(uri)
        case "ModelBlessing":
            return {"blessed": int(storage.exists(uris.join(uri, "BLESSED")))}
        case "PushedModel":
            record_uri = uris.join(uri, "pushed.json")
            pushed = (
                storage.read_json(record_uri, dict[str, str]) if storage.exists(record_uri) else {}
            )
            return {"pushed": int(bool(pushed)), **pushed}
    return {}


def _read_span(uri: str) -> Properties:
    """TFX numbers a daily span by its days since 1970. Deferred examples have none."""
    if not storage.exists(summary_uri := uris.join(uri, SUMMARY)):
        return {}
    latest_day = storage.read_json(summary_uri, ExamplesSummary).latest_time.date()
    return {"span": (latest_day - date(1970, 1, 1)).days}


def _read_split_names(uri: str) -> Properties:
    directories = [name for name in storage.list_directory(uri) if name.startswith(_SPLIT_PREFIX)]
    return {"split_names": json.dumps([name.removeprefix(_SPLIT_PREFIX) for name in directories])}
