"""A fake BigQuery REST API on loopback, for the real client, with failure injection.

Tables are stored in DuckDB. A job runs only when it is polled, because real jobs are asynchronous.
"""

import itertools
import json
import re
import threading
import time
from collections import Counter, defaultdict, deque
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, unquote, urlsplit

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pytest import MonkeyPatch

from tests.fakes import googlesql
from tests.fakes.rest import FakeRestServer, HttpResponse, create_error_response

_MAX_URIS = 10_000
ARROW_TYPES = {
    "STRING": pa.string(),
    "INTEGER": pa.int64(),
    "FLOAT": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
    "DATETIME": pa.timestamp("us"),
    "NUMERIC": pa.decimal128(38, 9),
}
_STATUSES = {"notFound": 404, "duplicate": 409, "conditionNotMet": 412, "accessDenied": 403}
_REASONS = {403: "rateLimitExceeded", 500: "internalError"}  # other statuses have no reason
_TABLE = r"datasets/(\w+)/tables/([\w$]+)"
_EXPORT = re.compile(r"EXPORT DATA OPTIONS \(uri = '(.*?)', format = 'PARQUET'.*?\) AS (.*)", re.S)
_PARTITIONS_VIEW = re.compile(r"`([\w-]+\.\w+)\.INFORMATION_SCHEMA\.PARTITIONS`")


class _ApiError(Exception):
    """The arguments are a reason, such as notFound, and a message."""


class FakeBigQuery(FakeRestServer):
    """Inside `with`, or the `bigquery` fixture, clients of any process connect here."""

    def __init__(self, storage):
        super().__init__()
        self.datasets, self.tables, self.jobs = {}, {}, {}  # resources, by their dotted names
        self.calls = []  # the operation of each request, failed ones included
        self.loaded_partitions = (
            []
        )  # the destination of each load that succeeded, such as events$20230515
        self.page_size = 100_000
        self.empty_pages = False  # return an empty page before each page of a result
        self.rows_per_export_file = 1_000_000
        self.polls_until_done = 1
        self.daily_load_quota = 1_500  # per table, including failed loads
        self.denied_operations = set()
        self._storage = storage
        self._results, self._load_counts, self._poll_counts = {}, Counter(), Counter()
        self._request_failures, self._job_failures, self._interruptions = defaultdict(deque), [], []
        self._partition_times = {}  # of the last load, by table name and partition id
        self._clock = itertools.count(int(time.time() * 1000))
        self._lock = threading.RLock()
        self._database = duckdb.connect(config={"threads": 1})
        self._database.execute(f"SET TimeZone = 'UTC'; {googlesql.MACROS}")
        self._environment = MonkeyPatch()

    def __enter__(self):
        self._environment.setenv("BIGQUERY_EMULATOR_HOST", self.origin)
        return super().__enter__()

    def __exit__(self, *_):
        self._environment.undo()
        super().__exit__()
        self._database.close()

    def add_dataset(self, name, location="us-central1", **fields):
        """`name` is project.dataset."""
        reference = dict(zip(["projectId", "datasetId"], name.split("."), strict=True))
        self.datasets[name] = {"datasetReference": reference, "location": location, **fields}

    def run_query(self, sql):
        """Run GoogleSQL directly, as a user of the console would."""
        with self._lock:
            return self._execute_select(sql).to_pylist()

    def fail_requests(self, operation, *statuses, after_handling=False, delay=0):
        """Fail the next `operation` requests with `statuses`. A status of None succeeds.

        With `after_handling`, a request takes effect before it fails.
        """
        self._request_failures[operation].extend(
            (s, after_handling or s is None, delay) for s in statuses
        )

    def fail_jobs(self, match, *reasons):
        """Fail the next jobs whose configuration contains `match` with `reasons`."""
        self._job_failures += [(match, reason) for reason in reasons]

    def interrupt_job(self, match, action, *, after_reading=True):
        """Call `action` before a matching job commits; if `after_reading`, after it reads files."""
        self._interruptions.append((match, action, after_reading))

    def finish_jobs(self):
        """Run the pending jobs, which no client polls any longer."""
        for job in list(self.jobs.values()):
            self._advance_job(job)

    def handle_request(self, method, target, headers, body):
        url = urlsplit(target)
        project, path = unquote(url.path).removeprefix("/bigquery/v2/projects/").split("/", 1)
        request = dict(parse_qsl(url.query)) | json.loads(body or "{}")
        request["ifMatch"] = headers.get("If-Match")
        operation, handler, names = self._route_request(f"{method} {path}")
        with self._lock:
            self.calls.append(operation)
            failures = self._request_failures[operation]
            status, is_handled, delay = failures.popleft() if failures else (None, True, 0)
        try:
            if operation in self.denied_operations:
                raise _ApiError("accessDenied", f"Access Denied: no permission for {operation}")
            if is_handled and operation == "jobs.get":
                self._advance_job(self._get_job(request, project, *names))
            with self._lock:
                response = HttpResponse(
                    200, json.loads(json.dumps(is_handled and handler(request, project, *names)))
                )
        except _ApiError as error:
            reason, message = error.args
            response = create_error_response(_STATUSES.get(reason, 400), message, reason)
        if status is None:
            return response
        time.sleep(delay)
        return create_error_response(status, "An injected failure.", _REASONS.get(status))

    def _route_request(self, line):
        for operation, pattern, handler in (
            ("datasets.get", r"GET datasets/(\w+)", self._get_dataset),
            ("datasets.insert", "POST datasets", self._insert_dataset),
            ("tables.get", f"GET {_TABLE}", self._get_table),
            ("tables.insert", r"POST datasets/(\w+)/tables", self._insert_table),
            ("tables.patch", f"PATCH {_TABLE}", self._patch_table),
            ("tables.delete", f"DELETE {_TABLE}", self._delete_table),
            ("jobs.insert", "POST jobs", self._insert_job),
            ("jobs.get", r"GET jobs/([\w-]+)", self._get_job),
            ("jobs.getQueryResults", r"GET queries/([\w-]+)", self._get_results),
        ):
            if match := re.fullmatch(pattern, line):
                return operation, handler, match.groups()
        raise AssertionError(f"The fake has no {line}.")

    def _get_dataset(self, _, project, dataset):
        return _get_resource(self.datasets, "Dataset", f"{project}.{dataset}")

    def _insert_dataset(self, request, project):
        name = f"{project}.{request['datasetReference']['datasetId']}"
        _require_new(self.datasets, "Dataset", name)
        self.add_dataset(name, request.get("location", "US"))
        return self.datasets[name]

    def _get_table(self, _, *names):
        self._get_dataset(_, *names[:2])
        return _get_resource(self.tables, "Table", ".".join(names))

    def _insert_table(self, request, project, dataset):
        self._get_dataset(request, project, dataset)
        name = _format_table_name(request["tableReference"])
        _require_new(self.tables, "Table", name)
        for text in itertools.chain(*request.get("labels", {}).items()):
            _require_valid(re.fullmatch("[a-z0-9_-]{0,63}", text), f"Invalid label {text}")
        if "view" not in request:
            fields = _validate_fields(request["schema"]["fields"])
            day = request.get("timePartitioning", {}).get("field")
            _require_valid(
                not day or _get_field_types(fields).get(day.lower()) == "DATE",
                "No partitioning field",
            )
            self._database.from_arrow(_to_arrow_schema(fields).empty_table()).create(f'"{name}"')
        return self._store_table(name, request)

    def _patch_table(self, request, *names):
        table, name = self._get_table(request, *names), ".".join(names)
        if request["ifMatch"] not in (None, table["etag"]):
            raise _ApiError("conditionNotMet", "Precondition check failed.")
        if "schema" in request:
            old, new = table["schema"]["fields"], _validate_fields(request["schema"]["fields"])
            _require_valid(
                _get_field_types(new[: len(old)]) == _get_field_types(old),
                "Provided Schema does not match Table",
            )
            for field in new[len(old) :]:
                _require_valid(field["mode"] == "NULLABLE", "Cannot add it")
                [data_type] = self._database.from_arrow(
                    _to_arrow_schema([field]).empty_table()
                ).types
                self._database.execute(f'ALTER TABLE "{name}" ADD "{field["name"]}" {data_type}')
        return self._store_table(name, table | request)

    def _store_table(self, name, table):
        if view := table.get("view"):
            _require_valid(view.get("useLegacySql") is False, "The fake has no legacy SQL")
            fields = _to_bigquery_fields(self._execute_select(view["query"]).schema)
            table["schema"] = {"fields": _validate_fields(fields)}
            self._database.execute(
                f'CREATE OR REPLACE VIEW "{name}" AS {self._translate_sql(view["query"])}'
            )
        self.tables[name] = table | {"type": "VIEW" if view else "TABLE"}
        self._mark_modified(name)
        return self.tables[name]

    def _mark_modified(self, name):
        now = str(next(self._clock))
        self.tables[name] |= {"etag": now, "lastModifiedTime": now}
        if self.tables[name]["type"] == "TABLE":
            self.tables[name]["numRows"] = str(len(self._database.sql(f'FROM "{name}"')))

    def _delete_table(self, request, project, dataset, table):
        table, _, partition = table.partition("$")
        resource = self._get_table(request, project, dataset, table)
        name = _format_table_name(resource["tableReference"])
        if partition:
            self._database.execute(
                f'DELETE FROM "{name}" WHERE {_build_partition_condition(resource, partition)}'
            )
            self._mark_modified(name)
        else:
            self._database.execute(f'DROP {self.tables.pop(name)["type"]} "{name}"')
        return {}

    def _insert_job(self, request, project):
        reference = request["jobReference"]
        _require_valid(re.fullmatch(r"[\w-]{1,1024}", reference["jobId"]), "Invalid job ID")
        _require_new(self.jobs, "Job", name := f"{project}.{reference['jobId']}")
        reference.setdefault("location", "US")
        self.jobs[name] = request | {"status": {"state": "PENDING"}}
        return self.jobs[name]

    def _get_job(self, request, project, job_id):
        job = _get_resource(self.jobs, "Job", f"{project}.{job_id}")
        if request.get("location", "US").lower() != job["jobReference"]["location"].lower():
            raise _ApiError("notFound", f"Not found: Job {project}:{job_id}")
        return job

    def _advance_job(self, job):
        job_id, configuration = job["jobReference"]["jobId"], json.dumps(job["configuration"])
        with self._lock:
            self._poll_counts[job_id] += 1
            if (
                job["status"]["state"] != "PENDING"
                or self._poll_counts[job_id] < self.polls_until_done
            ):
                return
            job["status"] = {"state": "RUNNING"}
            injected_failure = _pop_matching(self._job_failures, configuration)
            _, action, after_reading = _pop_matching(self._interruptions, configuration) or (
                None,
                None,
                True,
            )
        try:
            load = job["configuration"].get("load")
            if not after_reading:
                action()
            files = load and self._read_files(load)
            if action and after_reading:
                action()
            with self._lock:
                if load:
                    self._run_load_job(job, load, files, injected_failure)
                else:
                    self._run_query_job(job, job["configuration"]["query"], injected_failure)
            job["status"] = {"state": "DONE"}
        except _ApiError as error:
            failure = dict(zip(["reason", "message"], error.args, strict=True))
            job["status"] = {"state": "DONE", "errorResult": failure, "errors": [failure]}

    def _read_files(self, load):
        _require_valid(load["sourceFormat"] == "PARQUET", "The fake loads only Parquet")
        _require_valid(0 < len(load["sourceUris"]) <= _MAX_URIS, "Too many sources provided")
        objects = self._storage.read_objects()
        files = (_get_resource(objects, "URI", uri) for uri in sorted(load["sourceUris"]))
        return [pq.read_table(pa.BufferReader(file), use_threads=False) for file in files]

    def _run_load_job(self, job, load, files, injected_failure):
        name, _, partition = _format_table_name(load["destinationTable"]).partition("$")
        self._require_same_location(job, name, load["sourceUris"])
        table = _get_resource(self.tables, "Table", name)
        self._load_counts[name] += 1
        if self._load_counts[name] > self.daily_load_quota:
            raise _ApiError(
                "quotaExceeded", "Quota exceeded: Your table exceeded quota for imports"
            )
        _raise_injected_failure(injected_failure)
        _require_valid(table["type"] == "TABLE", "Cannot load into a view")
        partitioning = table.get("timePartitioning")
        _require_valid(
            load.get("timePartitioning", partitioning) == partitioning,
            "Incompatible table partitioning",
        )
        load_types = _get_field_types(
            load["schema"]["fields"] if "schema" in load else _to_bigquery_fields(files[-1].schema)
        )
        fields = table["schema"]["fields"]
        _require_valid(
            load_types.items() <= _get_field_types(fields).items(),
            "Provided Schema does not match Table",
        )
        rows = pa.concat_tables(_conform_to_table(file, load_types, fields, load) for file in files)
        self._database.register("incoming", rows)
        condition = _build_partition_condition(table, partition) if partition else "true"
        misplaced_row = self._database.execute(
            f"FROM incoming WHERE ({condition}) IS NOT TRUE"
        ).fetchone()
        _require_valid(not misplaced_row, "Some rows belong to different partitions")
        if load.get("writeDisposition") == "WRITE_TRUNCATE":
            self._database.execute(f'DELETE FROM "{name}" WHERE {condition}')
        self._database.execute(f'INSERT INTO "{name}" FROM incoming')
        self._mark_modified(name)
        self._partition_times[name, partition] = int(self.tables[name]["lastModifiedTime"])
        self.loaded_partitions.append(load["destinationTable"]["tableId"])

    def _run_query_job(self, job, query, injected_failure):
        _require_valid(query.get("useLegacySql") is False, "The fake has no legacy SQL")
        _require_valid(len(query["query"]) <= 1 << 20, "The query is too large")
        export = _EXPORT.fullmatch(query["query"])
        uris = [googlesql.unescape_string(export[1])] if export else []
        for name in re.findall(r"`([\w-]+\.\w+\.\w+)`", query["query"]):
            self._require_same_location(job, name, uris)
        result = self._execute_select(export[2] if export else query["query"])
        _validate_fields(_to_bigquery_fields(result.schema))
        if export:
            self._export_result(result, *uris)  # first, because a failed job may leave files
        _raise_injected_failure(injected_failure)
        self._results[job["jobReference"]["jobId"]] = None if export else result

    def _export_result(self, result, uri):
        _require_valid(uri.count("*") == 1, "Invalid uri specification: it needs one wildcard")
        naive_types = {ARROW_TYPES["TIMESTAMP"]: ARROW_TYPES["DATETIME"]}
        result = result.cast(
            pa.schema((f.name, naive_types.get(f.type, f.type)) for f in result.schema)
        )
        result = result.take(
            pa.array(range(len(result) - 1, -1, -1), pa.int64())
        )  # exports are unordered
        for number, start in enumerate(range(0, len(result), self.rows_per_export_file)):
            file = pa.BufferOutputStream()
            pq.write_table(result.slice(start, self.rows_per_export_file), file, store_schema=False)
            self._storage.put(uri.replace("*", f"{number:012d}"), file.getvalue().to_pybytes())

    def _require_same_location(self, job, table, uris):
        dataset, location = table.rpartition(".")[0], job["jobReference"]["location"].lower()
        if _get_resource(self.datasets, "Dataset", dataset)["location"].lower() != location:
            raise _ApiError("notFound", f"Dataset {dataset} was not found in location {location}")
        for uri in uris:
            bucket_location = self._storage.buckets[urlsplit(uri).netloc].fields["location"].lower()
            _require_valid(
                location in ("us", bucket_location)
                or (location == "eu" and bucket_location.startswith("europe")),
                f"Cannot read and write in different locations: {bucket_location} and {location}",
            )

    def _translate_sql(self, sql):
        columns = {n: [f["name"] for f in t["schema"]["fields"]] for n, t in self.tables.items()}
        try:
            return googlesql.to_duckdb(sql, columns)
        except googlesql.InvalidQueryError as error:
            raise _ApiError("invalidQuery", str(error)) from None
        except LookupError as error:
            raise _ApiError("notFound", f"Not found: Table {error}") from None

    def _query_partitions_view(self, dataset, sql):
        """The view has the partitions that load jobs wrote. `sql` must be valid in DuckDB too."""
        rows = []
        for (name, partition), milliseconds in self._partition_times.items():
            if name in self.tables and name.startswith(f"{dataset}."):
                condition = _build_partition_condition(self.tables[name], partition)
                rows.append(
                    {
                        "table_name": name.rpartition(".")[2],
                        "partition_id": partition,
                        "total_rows": len(self._database.sql(f'FROM "{name}" WHERE {condition}')),
                        "last_modified_time": datetime.fromtimestamp(milliseconds / 1000, UTC),
                    }
                )
        self._database.register("partitions_view", pa.Table.from_pylist(rows))
        return self._database.execute(_PARTITIONS_VIEW.sub("partitions_view", sql)).arrow()

    def _execute_select(self, sql):
        try:
            if view := _PARTITIONS_VIEW.search(sql):
                return self._query_partitions_view(view[1], sql)
            result = self._database.execute(self._translate_sql(sql)).arrow()
            return result.cast(
                _to_arrow_schema(_to_bigquery_fields(result.schema))
            )  # SUM can overflow here
        except (duckdb.Error, pa.ArrowInvalid) as error:
            raise _ApiError("invalidQuery", str(error)) from None

    def _get_results(self, request, project, job_id):
        job = self._get_job(request, project, job_id)
        if failure := job["status"].get("errorResult"):
            raise _ApiError(*failure.values())
        response = {"jobReference": job["jobReference"], "jobComplete": job_id in self._results}
        if (result := self._results.get(job_id)) is None:
            return response
        response |= {
            "schema": {"fields": _to_bigquery_fields(result.schema)},
            "totalRows": str(len(result)),
        }
        token = request.get("pageToken", "-0")
        start, size = int(token[1:]), min(int(request.get("maxResults", 1 << 30)), self.page_size)
        if self.empty_pages and token[0] == "-":
            return response | {"pageToken": f"+{start}"}
        columns = (column.to_pylist() for column in result.slice(start, size).columns)
        if rows := [
            {"f": [{"v": _format_value(v)} for v in row]} for row in zip(*columns, strict=True)
        ]:
            response["rows"] = rows
        return response | ({"pageToken": f"-{start + size}"} if start + size < len(result) else {})


def _require_valid(condition, message):
    if not condition:
        raise _ApiError("invalid", message)


def _get_resource(resources, resource_type, name):
    if name not in resources:
        raise _ApiError("notFound", f"Not found: {resource_type} {name}")
    return resources[name]


def _require_new(resources, resource_type, name):
    if name in resources:
        raise _ApiError("duplicate", f"Already Exists: {resource_type} {name}")


def _pop_matching(entries, configuration):
    entry = next((entry for entry in entries if entry[0] in configuration), None)
    return entry and entries.pop(entries.index(entry))


def _raise_injected_failure(injected_failure):
    if injected_failure:
        raise _ApiError(injected_failure[1], "An injected failure.")


def _format_table_name(reference):
    return "{projectId}.{datasetId}.{tableId}".format(**reference)


def _build_partition_condition(table, partition):
    _require_valid(
        "timePartitioning" in table, "Cannot use a decorator on a table without partitions"
    )
    _require_valid(re.fullmatch(r"\d{8}", partition), f"Invalid date partitioned key: {partition}")
    return f"\"{table['timePartitioning']['field']}\" = strptime('{partition}', '%Y%m%d')::DATE"


def _validate_fields(fields):
    reserved_prefixes = "(?!_TABLE_|_FILE_|_PARTITION|_ROW_TIMESTAMP|__ROOT__|_COLIDENTIFIER)"
    for field in fields:
        valid = re.fullmatch(rf"(?ai){reserved_prefixes}[a-z_]\w{{0,299}}", field["name"])
        _require_valid(valid and field["type"] in ARROW_TYPES, f'Invalid field "{field["name"]}"')
    _require_valid(
        len(_get_field_types(fields)) == len(fields), "Duplicate column names are not allowed"
    )
    return fields


def _get_field_types(fields):
    return {field["name"].lower(): field["type"] for field in fields}


def _to_bigquery_fields(schema):
    return [{"name": f.name, "type": _to_bigquery_type(f.type), "mode": "NULLABLE"} for f in schema]


def _to_bigquery_type(arrow_type):
    if pa.types.is_integer(arrow_type) or (
        pa.types.is_decimal(arrow_type) and not arrow_type.scale
    ):
        return "INTEGER"
    type_names = {value: type_name for type_name, value in ARROW_TYPES.items()}
    _require_valid(arrow_type in type_names, f"Unsupported type {arrow_type}")
    return type_names[arrow_type]


def _to_arrow_schema(fields):
    return pa.schema((field["name"], ARROW_TYPES[field["type"]]) for field in fields)


def _conform_to_table(file, load_types, fields, load):
    """Convert `file` to the table's `fields`. Columns missing from `load_types` are null."""
    columns = {}
    for field, column in zip(file.schema, file.columns, strict=True):
        if (name := field.name.lower()) in load_types:
            _require_valid(
                _to_bigquery_type(field.type) == load_types[name],
                f"Field {field.name} has changed type",
            )
            _require_valid(field.type != pa.uint64(), f"Field {field.name} may overflow INT64")
            columns[name] = column
        else:
            _require_valid(
                load.get("ignoreUnknownValues") or "schema" not in load, f"No field {name}"
            )
    schema = _to_arrow_schema(fields)
    arrays = [columns.get(f.name.lower(), pa.nulls(len(file), f.type)) for f in schema]
    return pa.table(arrays, schema=schema)


def _format_value(value):
    if isinstance(value, datetime) and value.tzinfo:
        return str((value - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1))
    if isinstance(value, bool):
        return str(value).lower()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return None if value is None else str(value)
