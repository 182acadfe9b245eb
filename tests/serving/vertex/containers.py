"""The containers that FakeVertex can run, from the fastest to the most realistic."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import suppress

import httpx

from partrec.catalogue.request_values import RequestError
from partrec.recommender.bundle.manifest import BundleManifest
from partrec.serving import Recommender, protocol
from partrec.serving.settings import ServerSettings
from tests.recommender.synthetic_catalogue import KEY


class StubContainer:
    """Returns a fixed prediction with its bundle's version, or simulates `failure_mode`."""

    def __init__(self, spec, environment, failure_mode=None):
        self.failure_mode, self.request_count = failure_mode, 0
        self.version = BundleManifest.read(environment["AIP_STORAGE_URI"]).info.version

    def is_healthy(self, route):
        if self.failure_mode == "exits":
            raise ChildProcessError("Out of memory.")
        return True

    def post(self, route, body):
        self.request_count += 1
        if self.failure_mode == "fails" or (
            self.failure_mode == "fails once" and self.request_count == 9
        ):
            return 500, b'{"error": "The server failed."}'
        if self.failure_mode == "has no key" and "user_id" in json.loads(body)["instances"][0]:
            return 400, b'{"error": "`user_id` needs the key."}'
        if self.failure_mode == "is unavailable":
            return 503, b"{}"
        part = dict.fromkeys(["componentNumber", "maker", "family", "qualified"])
        prediction = {
            "components": []
            if self.failure_mode == "is empty"
            else [{"componentId": "1", "score": 1, **part}],
            "source": "model",
            "unknown": [],
            "model_version": "another" if self.failure_mode == "is another" else self.version,
        }
        predictions = [] if self.failure_mode == "is silent" else [prediction]
        return 200, json.dumps({"predictions": predictions}).encode()

    def stop(self):
        pass


class InProcessContainer(StubContainer):
    """Runs the real recommender on Vertex's copy of the bundle."""

    def __init__(self, spec, environment):
        self.failure_mode = None
        self._model = Recommender.load(environment["AIP_STORAGE_URI"], KEY)

    def post(self, route, body):
        try:
            request_body, instances = protocol.parse_request(body, ServerSettings())
            return 200, request_body.encode_response(self._model.predict_many(instances))
        except RequestError as error:
            return 400, json.dumps({"error": str(error)}).encode()


class SubprocessContainer:
    """Runs an image's entry point with `start_process(arguments, variables, **popen_options)`."""

    def __init__(self, start_process, spec, environment):
        assert not spec.command
        with socket.create_server(("127.0.0.1", 0)) as listener:  # gets a free port
            port = listener.getsockname()[1]
        self._home, self._log = tempfile.TemporaryDirectory(), tempfile.TemporaryFile()
        self.process = start_process(
            spec.args,
            {**environment, "AIP_HTTP_PORT": str(port)},
            cwd=self._home.name,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )
        self._client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        )

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def is_healthy(self, route):
        if self.process.poll() is not None:
            raise ChildProcessError(self.log)
        with suppress(httpx.TransportError):
            if self._client.get(route).status_code == 200:
                return True
        time.sleep(0.25)  # the caller's clock is fake, so it does not wait
        return False

    def post(self, route, body):
        response = self._client.post(route, content=body)
        return response.status_code, response.content

    def stop(self):
        self._client.close()
        self.process.terminate()
        self.process.wait(30)
        self._home.cleanup()
