"""The Cloud Function's entry point. `partrec trigger` copies it to main.py, beside trigger.json."""

from pathlib import Path
from typing import Any

import flask
import functions_framework
import msgspec

from partrec.kubeflow.trigger.handler import RetryLaterError, Trigger


@functions_framework.cloud_event
def on_upload(event: Any) -> None:
    if event["type"] != "google.cloud.storage.object.v1.finalized":
        return
    config = Path(__file__).with_name("trigger.json").read_bytes()
    try:
        print(msgspec.json.decode(config, type=Trigger).handle_upload(event.data), flush=True)
    except RetryLaterError as error:
        print(error, flush=True)
        flask.abort(429)  # causes redelivery, like an exception, but is not reported as a crash
