"""KFP's ExecutorOutput: the artifact metadata that an orchestrator shows for a step."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..core import uris
from ..core.errors import SettingsError
from ..core.report import Report
from .artifact_properties import read_artifact_properties
from .invocation import HTML_ARTIFACT
from .runs.records import REPORT


class _Artifact(msgspec.Struct, omit_defaults=True):
    uri: str
    name: str = ""
    metadata: dict[str, Any] = {}


class _Artifacts(msgspec.Struct):
    artifacts: list[_Artifact] = []


class _Outputs(msgspec.Struct, rename="camel"):
    output_file: str
    artifacts: dict[str, _Artifacts] = {}


class ExecutorInput(msgspec.Struct):
    """The fields of KFP's ExecutorInput message that describe the outputs."""

    outputs: _Outputs

    @classmethod
    def parse(cls, text: str) -> "ExecutorInput":
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise SettingsError(
                f"--executor_input must be the JSON of KFP's {{{{$}}}} placeholder: {error}."
            ) from None

    def write_executor_output(self, report: Report) -> None:
        for name, artifact_list in self.outputs.artifacts.items():
            for artifact in artifact_list.artifacts:
                _annotate_artifact(name, artifact, report)
        # On Vertex this is in a mounted bucket, which has no atomic rename.
        file = Path(self.outputs.output_file)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.encode({"artifacts": self.outputs.artifacts}))


def _annotate_artifact(name: str, artifact: _Artifact, report: Report) -> None:
    if name == REPORT:  # a Metrics artifact shows its metadata, and not its file
        numbers = {key: value for key, value in report.metrics.items() if math.isfinite(value)}
        texts = {"summary": report.summary, "problems": " ".join(report.problems[:5])}
        artifact.metadata |= numbers | {key: text for key, text in texts.items() if text}
    elif name == HTML_ARTIFACT:  # an HTML artifact is one file
        artifact.uri = uris.join(artifact.uri, "index.html")
    else:
        with suppress(FileNotFoundError):  # a model that was not pushed
            artifact.metadata |= read_artifact_properties(name, artifact.uri)
