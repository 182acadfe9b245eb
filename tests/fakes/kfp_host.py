"""A fake Kubeflow Pipelines 2.0 REST API with failure injection. It runs no steps.

Like the real server, it accepts any number of runs and recurring runs with the same name, omits
empty fields from responses, and reports a recurring run's status but not its mode.
"""

import json
import re
import threading
import time
import uuid
from collections import defaultdict, deque
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from tests.fakes.pipelines import ReceivedJob, is_valid_cron, is_valid_spec
from tests.fakes.rest import FakeRestServer, HttpResponse

SIGN_IN_PAGE = 200  # an injected status: a gateway's HTML page for an unauthenticated caller

_MAX_PAGE_SIZE = 200
_ROUTES = {
    "list experiments": "GET experiments",
    "create experiment": "POST experiments",
    "list runs": "GET runs",
    "get run": "GET runs/(.+)",
    "create run": "POST runs",
    "list schedules": "GET recurringruns",
    "create schedule": "POST recurringruns",
    "pause schedule": "POST recurringruns/(.+):disable",
    "resume schedule": "POST recurringruns/(.+):enable",
    "delete schedule": "DELETE recurringruns/(.+)",
}
_TERMINAL_STATES = {"succeeded": "SUCCEEDED", "failed": "FAILED", "cancelled": "CANCELED"}


class _HttpError(Exception):
    """The arguments are the status and the message."""


class FakeKfpHost(FakeRestServer):
    """Setting `namespace` and `token` makes it a multi-user host."""

    def __init__(self):
        super().__init__()
        self.experiments, self.stored_runs, self.stored_schedules = {}, {}, {}
        self.namespace = self.token = None
        self.page_size = _MAX_PAGE_SIZE
        self.empty_pages = False  # whether an empty page precedes each page of a listing
        self._failures = defaultdict(deque)
        self._lock = threading.Lock()
        self.url = f"{self.origin}/pipeline"

    @property
    def runs(self):
        return [_parse_job(run) for run in self.stored_runs.values()]

    @property
    def schedules(self):
        return [_parse_job(schedule) for schedule in self.stored_schedules.values()]

    def inject_failures(self, action, *statuses, after_handling=False, delay=0):
        """Fail the next calls of `action` with `statuses`, before or after they take effect."""
        self._failures[action].extend((status, after_handling, delay) for status in statuses)

    def finish_runs(self, state="succeeded", error=""):
        for run in self.stored_runs.values():
            run["state"] = _TERMINAL_STATES[state]
            if error:
                run["error"] = {"message": error}

    def fire_schedules(self):
        for schedule in self.stored_schedules.values():
            if schedule["status"] == "ENABLED":
                self._create_run(schedule | {"display_name": "scheduled"})

    def handle_request(self, method, target, headers, body):
        url = urlsplit(target)
        request_line = f"{method} {url.path.removeprefix('/pipeline/apis/v2beta1/')}"
        routes = ((action, re.fullmatch(route, request_line)) for action, route in _ROUTES.items())
        action, match = next((route for route in routes if route[1]), (None, None))
        if not action:
            return HttpResponse(404, b"Not Found")
        if self.token and headers.get("Authorization") != f"Bearer {self.token}":
            return HttpResponse(401, {"message": "Unauthenticated"})
        fields = json.loads(body) if body else dict(parse_qsl(url.query))
        argument = match[1] if match.groups() else fields
        with self._lock:
            failures = self._failures[action]
            status, is_handled, delay = failures.popleft() if failures else (None, True, 0)
            try:
                response = is_handled and getattr(self, f"_{action.replace(' ', '_')}")(argument)
            except _HttpError as error:
                return HttpResponse(error.args[0], {"message": error.args[1]})
        time.sleep(delay)
        if status is None:
            return HttpResponse(200, response)
        return HttpResponse(status, b"<html>An injected failure.</html>")

    def _list_experiments(self, query):
        self._check_namespace(query)
        [predicate] = json.loads(query["filter"])["predicates"]
        _require_argument(
            predicate["operation"] in (1, "EQUALS"), "The fake does not support this filter."
        )
        key, value = predicate["key"], predicate["stringValue"]
        matches = [each for each in self.experiments.values() if each[key] == value]
        return self._paginate("experiments", matches, query)

    def _create_experiment(self, body):
        self._check_namespace(body)
        if any(each["display_name"] == body["display_name"] for each in self.experiments.values()):
            raise _HttpError(409, "The name already exists.")
        return _store_resource(self.experiments, "experiment_id", body)

    def _list_runs(self, query):
        runs = self.stored_runs.values()
        matches = [run for run in runs if run["experiment_id"] == query["experiment_id"]]
        is_descending = query.get("sort_by") == "created_at desc"
        return self._paginate("runs", matches[::-1] if is_descending else matches, query)

    def _get_run(self, resource_id):
        return _get_resource(self.stored_runs, resource_id)

    def _create_run(self, body):
        self._check_job(body)
        return _store_resource(self.stored_runs, "run_id", body | {"state": "PENDING"})

    def _list_schedules(self, query):
        self._check_namespace(query)
        return self._paginate("recurringRuns", list(self.stored_schedules.values()), query)

    def _create_schedule(self, body):
        self._check_job(body)
        _require_argument(
            1 <= int(body.get("max_concurrency", 0)) <= 10, "max_concurrency is 1 to 10."
        )
        # Seconds come first even when there are five fields: the weekday is the optional one.
        fields = [*body["trigger"]["cron_schedule"]["cron"].split(), "*"]
        _require_argument(is_valid_cron(fields[1:6]), "The cron expression is not valid.")
        body["status"] = f"{body.pop('mode')}D"
        return _store_resource(self.stored_schedules, "recurring_run_id", body)

    def _pause_schedule(self, resource_id):
        _get_resource(self.stored_schedules, resource_id)["status"] = "DISABLED"
        return {}

    def _resume_schedule(self, resource_id):
        _get_resource(self.stored_schedules, resource_id)["status"] = "ENABLED"
        return {}

    def _delete_schedule(self, resource_id):
        del self.stored_schedules[
            _get_resource(self.stored_schedules, resource_id)["recurring_run_id"]
        ]
        return {}

    def _check_namespace(self, fields):
        if fields.get("namespace") != self.namespace:
            raise _HttpError(403 if self.namespace else 400, "The namespace is not the caller's.")

    def _check_job(self, body):
        _get_resource(self.experiments, body["experiment_id"])
        _require_argument(body["display_name"], "The name is empty.")
        _require_argument(is_valid_spec(body["pipeline_spec"]), "The pipeline spec is not valid.")

    def _paginate(self, field, items, query):
        token = query.get("page_token", "0")
        start = int(token)
        end = start + min(int(query.get("page_size", 20)), self.page_size)
        if self.empty_pages and not token.startswith("+"):
            return {"next_page_token": f"+{start}"}
        page = {field: items[start:end], "next_page_token": end < len(items) and str(end)}
        return {name: value for name, value in page.items() if value}


def _parse_job(body):
    config = body["runtime_config"]
    service_account = body.get("service_account", "")
    return ReceivedJob(
        body["pipeline_spec"], config["parameters"], config["pipeline_root"], service_account
    )


def _store_resource(resources, id_field, body):
    resource_id = str(uuid.uuid4())
    resources[resource_id] = body | {
        id_field: resource_id,
        "created_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    return resources[resource_id]


def _get_resource(resources, resource_id):
    if resource_id not in resources:
        raise _HttpError(404, f"{resource_id} not found.")
    return resources[resource_id]


def _require_argument(condition, message):
    if not condition:
        raise _HttpError(400, message)
