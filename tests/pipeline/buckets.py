"""A workspace whose settings are its only local file."""

import json
import tempfile
from pathlib import Path

from partrec.pipeline.dag import compile_spec
from tests.fakes.orchestrator import FakeJob
from tests.leaks import find_leaks
from tests.workspaces import Workspace, encode_json_lines

IMAGE = "example/partrec:1"
PATHS = """[paths]
logs = "gs://parts/logs"
restricted = "gs://parts/restricted"
data = "gs://parts/data"
"""
ROOT = "gs://parts/pipelines"


class BucketWorkspace(Workspace):
    def __init__(self, directory, bucket):
        self.bucket = bucket
        Path(directory).mkdir(exist_ok=True)
        Path(directory, "partrec.toml").write_text(PATHS)
        super().__init__(directory)

    def write_settings(self, toml):
        super().write_settings(PATHS + toml)

    def write_log(self, name, content):
        self.bucket.put(f"gs://parts/logs/{name}", encode_json_lines(content))

    def create_job(self, image=IMAGE, **options):
        return FakeJob(compile_spec(self.settings, image), ROOT, **options)

    def list_runs(self):
        return json.loads(self.check_output("runs", "--json"))

    def get_live_version(self):
        return json.loads(self.check_output("recommend", "--json"))["model_version"]

    def find_leaked_secrets(self, secrets):
        """The `secrets` that occur outside the logs and restricted/."""
        with tempfile.TemporaryDirectory() as directory:
            for prefix in ("gs://parts/data/", ROOT):
                for uri, content in self.bucket.read_objects(prefix).items():
                    file = Path(directory, uri.removeprefix("gs://"))
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(content)
            return {secret for secret, _ in find_leaks(Path(directory), secrets)}
