"""Workspaces and events for tests."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

from partrec.cli.main import main
from partrec.components.resolver import resolver
from partrec.components.steps import STEPS
from partrec.core.pseudonyms import Key
from partrec.pipeline.config.settings import Settings, load_settings
from partrec.pipeline.workspace import create_workspace

DEFAULT_PUSHER_SETTINGS = {name: getattr(Settings(), name) for name in STEPS["pusher"].settings[1:]}


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def call_partrec(*arguments, cwd):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.chdir(cwd), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_error:
            return CommandResult(exit_error.code, out.getvalue(), err.getvalue())


def resolve_live_model(paths, directory):
    """Write the `live_model` artifact of the registry in `paths` and return its URI."""
    resolver(snapshot="", live_model=str(directory), paths=paths)
    return str(directory)


def make_component(number):
    return {
        "componentId": f"{number:04d}",
        "componentNumber": f"JANS2N{2000 + number}",
        "maker": ("Microchip", "Vishay")[number % 2],
        "familyPath": "Discrete/Transistors",
        "qualified": number % 3 == 0,
    }


def make_event(number, day="2023-05-15", **overrides):
    """A complete event, distinct for each `number`. Five consecutive numbers share a session."""
    session = number // 5
    return {
        "jsessionId": f"JSESS{session:06d}X",
        "sessionId": f"visit-{session:06d}",
        "date": day,
        "time": f"{number // 3600 % 24:02d}:{number // 60 % 60:02d}:{number % 60:02d}",
        "refererURL": "https://parts.example/search?q=rad+hard",
        "origin": "search",
        "searchPosition": 1 + number % 7,
        "searchId": f"search-{number}",
        "ip": f"198.18.{session // 250}.{session % 250 + 1}",
        "application": {"quality": "Space", "radiationMinimum": 10.5},
        "geoIp": {"city": "München", "countryCode": "DE", "latitude": 48.14, "status": 200},
        "device": {"os": "Linux", "browser": {"name": "Chrome 113", "version": "113.0.0.0"}},
        "relatedComponent": make_component(number % 23),
        "user": {"userId": f"u{session:05d}", "email": f"engineer{session}@example.com"},
        **overrides,
    }


def make_events(count, day="2023-05-15", start=0, **overrides):
    return [make_event(number, day, **overrides) for number in range(start, start + count)]


def encode_json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


class Workspace:
    def __init__(self, directory):
        self.directory = Path(directory)
        create_workspace(self.directory)

    @property
    def settings(self):
        return load_settings(self.directory / "partrec.toml")

    @property
    def key(self):
        return Key.load(self.settings.paths.key)

    def write_settings(self, toml):
        (self.directory / "partrec.toml").write_text(toml)

    def write_log(self, name, content):
        path = self.directory / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else encode_json_lines(content))
        return path

    def run_command(self, *arguments):
        return call_partrec(*arguments, cwd=self.directory)

    def check_output(self, *arguments):
        result = self.run_command(*arguments)
        assert result.code == 0, result.out + result.err
        return result.out

    def load_logs(self):
        return self.check_output("run", "--until", "warehouse_loader")

    def load_logs_expecting_error(self):
        result = self.run_command("run", "--until", "warehouse_loader")
        assert result.code, result.out
        return result.err

    def run_query(self, sql):
        return json.loads(self.check_output("query", sql, "--json"))

    def count_rows(self, source="events"):
        return self.run_query(f"SELECT count(*) AS n FROM {source}")[0]["n"]

    def read_stored_events(self):
        return self.run_query("SELECT * EXCLUDE (sourceId) FROM events ORDER BY eventId")

    def get_last_run_steps(self):
        """The step records of the latest run, by step name."""
        [record] = json.loads(self.check_output("runs", "--json", "--limit", 1))
        return {step["name"]: step for step in record["steps"]}

    def get_artifact_path(self, step, name):
        return Path(self.settings.paths.runs, self.get_last_run_steps()[step]["outputs"][name])
